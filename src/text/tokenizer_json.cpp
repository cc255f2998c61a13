// The tokenizers library's tokenizer.json, for BPE over bytes or in SentencePiece's manner.
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "text/readers.h"
#include "text/spelling.h"

namespace synod {
namespace {

[[noreturn]] void refuse(const Settings& node, std::string_view key) {
  throw ModelError("{}: the setting '{}' is {}, which is not supported.", node.origin(),
                   node.full_key(key), node.show(key));
}

// The value that goes with the name under `key`.
template <class T>
T choose(const Settings& node, std::string_view key,
         std::initializer_list<std::pair<std::string_view, T>> choices) {
  const std::string name = node.text(key);
  for (const auto& [candidate, value] : choices) {
    if (candidate == name) return value;
  }
  refuse(node, key);
}

// Empty if it is absent.
const Json::array_t& array_at(const Settings& node, std::string_view key) {
  static const Json::array_t none;
  const Json* value = node.find(key);
  if (value && !value->is_array()) refuse(node, key);
  return value ? value->get_ref<const Json::array_t&>() : none;
}

// The objects in an array. Errors about one of them give its whole key.
std::vector<Settings> objects_at(const Settings& node, std::string_view key) {
  std::vector<Settings> objects;
  for (const Json& item : array_at(node, key)) {
    const std::string name = fmt::format("{}[{}]", node.full_key(key), objects.size());
    Json holder;
    holder[name] = item;
    objects.push_back(Settings(std::move(holder), node.origin()).section(name));
  }
  return objects;
}

// The steps of one stage, with each Sequence, whose steps are under `list`, spread out.
void flatten(const Settings& node, std::string_view list, std::vector<Settings>& steps) {
  if (node.text("type") != "Sequence") return steps.push_back(node);
  for (const Settings& step : objects_at(node, list)) flatten(step, list, steps);
}

Pattern read_pattern(const Settings& step) {
  return step.has("pattern.Regex") ? Pattern(step.text("pattern.Regex"))
                                   : Pattern::exactly(step.text("pattern.String"));
}

SplitBehavior read_behavior(const Settings& step) {
  using enum SplitBehavior;
  if (!step.has("behavior")) return isolated;
  return choose<SplitBehavior>(step, "behavior",
                               {{"Isolated", isolated},
                                {"Removed", removed},
                                {"MergedWithPrevious", merged_with_previous},
                                {"MergedWithNext", merged_with_next},
                                {"Contiguous", contiguous}});
}

class Reader {
 public:
  Reader(Settings file, const FolderSettings& folder)
      : file_(std::move(file)), model_(file_.section("model")), folder_(folder) {}

  TokenizerParts read() {
    check_model();
    for (const Settings& step : steps("normalizer", "normalizers")) add_normalizer(step);
    for (const Settings& step : steps("pre_tokenizer", "pretokenizers")) add_pre_tokenizer(step);
    for (const Settings& step : steps("decoder", "decoders")) check_decoder(step);
    PieceIndex pieces = read_vocabulary();
    for (const Settings& entry : objects_at(file_, "added_tokens")) {
      add_token(read_added_token(entry, entry.integer("id")));
    }
    for (const AddedToken& token : folder_.added_tokens()) add_token(token);
    for (const Settings& step : steps("post_processor", "processors")) read_post_processor(step);
    folder_.find_special_tokens(parts_);
    // DeepSeek-V3 asks for its BOS only here.
    parts_.special.add_bos |=
        parts_.special.bos && flag_or(folder_.tokenizer, "add_bos_token", false);
    read_merges(std::move(pieces));
    return std::move(parts_);
  }

 private:
  std::vector<Settings> steps(std::string_view stage, std::string_view list) const {
    std::vector<Settings> result;
    if (file_.has(stage)) flatten(file_.section(stage), list, result);
    return result;
  }

  void check_model() const {
    // The oldest files name no type, and only BPE has merges.
    if (model_.has("type") ? model_.text("type") != "BPE" : !model_.has("merges")) {
      refuse(model_, "type");
    }
    if (model_.has("dropout") && model_.number("dropout") != 0) refuse(model_, "dropout");
    for (const char* key : {"continuing_subword_prefix", "end_of_word_suffix"}) {
      if (model_.has(key) && !model_.text(key).empty()) refuse(model_, key);
    }
  }

  void add_normalizer(const Settings& step) {
    const std::string type = step.text("type");
    if (type == "Prepend") {
      const std::string prefix = step.text("prepend");
      parts_.adds_leading_space |= prefix == kSpaceMark || prefix == " ";
      parts_.normalizers.push_back(prepend_normalizer(prefix));
    } else if (type == "Replace") {
      const std::string content = step.text("content");
      if (step.has("pattern.String") && step.text("pattern.String") == " ") space_mark_ = content;
      parts_.normalizers.push_back(replace_normalizer(read_pattern(step), content));
    } else {
      using enum NormalForm;
      parts_.normalizers.push_back(unicode_normalizer(choose<NormalForm>(
          step, "type", {{"NFC", nfc}, {"NFD", nfd}, {"NFKC", nfkc}, {"NFKD", nfkd}})));
    }
  }

  void add_pre_tokenizer(const Settings& step) {
    const std::string type = step.text("type");
    std::vector<PreTokenizer>& steps = parts_.pre_tokenizers;
    if (byte_level_) {
      throw Error("the pre-tokenizer '{}' comes after ByteLevel, which is not supported.", type);
    }
    if (type == "Split") {
      steps.push_back(
          split_on(read_pattern(step), read_behavior(step), flag_or(step, "invert", false)));
    } else if (type == "Digits") {
      const bool single = step.flag("individual_digits");
      steps.push_back(split_on(Pattern(single ? R"(\p{N})" : R"(\p{N}+)")));
    } else if (type == "Punctuation") {
      steps.push_back(split_on(Pattern(R"([\p{P}$+<=>^`|~])"), read_behavior(step)));
    } else if (type == "ByteLevel") {
      byte_level_ = true;
      if (step.flag("add_prefix_space")) steps.push_back(ensure_prefix(" "));
      if (flag_or(step, "use_regex", true)) steps.push_back(split_on(Pattern(kGpt2Pattern)));
    } else if (type == "Metaspace") {
      add_metaspace(step);
    } else {
      refuse(step, "type");
    }
  }

  void add_metaspace(const Settings& step) {
    space_mark_ = step.text("replacement");
    if (space_mark_.empty()) refuse(step, "replacement");
    enum Scheme { always, first, never };
    Scheme scheme = flag_or(step, "add_prefix_space", true) ? always : never;
    if (step.has("prepend_scheme")) {
      scheme = choose<Scheme>(step, "prepend_scheme",
                              {{"always", always}, {"first", first}, {"never", never}});
    }
    std::vector<PreTokenizer>& steps = parts_.pre_tokenizers;
    steps.push_back(mark_spaces(space_mark_));
    if (scheme != never) {
      steps.push_back(ensure_prefix(space_mark_, scheme == first));
      parts_.adds_leading_space = true;
    }
    if (flag_or(step, "split", true)) {
      steps.push_back(split_on(Pattern::exactly(space_mark_), SplitBehavior::merged_with_next));
    }
  }

  // A token's bytes follow from the steps above, so the decoder must only undo those.
  void check_decoder(const Settings& step) const {
    const std::string type = step.text("type");
    const bool undoes_marks = type == "Metaspace" || type == "ByteFallback" || type == "Fuse" ||
                              type == "Strip" || (type == "Replace" && step.text("content") == " ");
    if (byte_level_ ? type != "ByteLevel" : !undoes_marks) refuse(step, "type");
  }

  PieceIndex read_vocabulary() {
    const Json* vocabulary = model_.find("vocab");
    if (!vocabulary || !vocabulary->is_object()) refuse(model_, "vocab");
    const bool byte_fallback = flag_or(model_, "byte_fallback", false);
    PieceIndex pieces(vocabulary->size());
    for (const auto& [spelling, id] : vocabulary->get_ref<const Json::object_t&>()) {
      if (!id.is_number_integer()) throw Error("the token '{}' has no whole id.", spelling);
      const Token token = checked_id(id.get<int64_t>());
      pieces.insert(spelling, token);
      parts_.set_bytes(token, byte_level_ ? from_byte_alphabet(spelling)
                                          : from_piece(spelling, space_mark(), byte_fallback));
    }
    return pieces;
  }

  std::string_view space_mark() const {
    return space_mark_.empty() ? " " : std::string_view(space_mark_);
  }

  void add_token(const AddedToken& token) {
    if (parts_.find_added(token.id)) return;
    parts_.add(token);
    if (!byte_level_ && !token.control) {
      parts_.set_bytes(token.id, replace_all(token.text, space_mark(), " "));
    }
  }

  // Only what comes before the text matters: a prompt that is to be continued takes no ending.
  void read_post_processor(const Settings& step) {
    const std::string type = step.text("type");
    if (type == "ByteLevel") return;  // it only trims offsets
    if (type != "TemplateProcessing") refuse(step, "type");
    for (const Settings& item : objects_at(step, "single")) {
      if (!item.has("SpecialToken")) break;
      const std::vector<int64_t> ids =
          step.integers("special_tokens." + item.text("SpecialToken.id") + ".ids");
      if (ids.size() != 1 || parts_.special.add_bos) refuse(step, "single");
      if (ids[0] >= std::ssize(parts_.bytes)) refuse(step, "special_tokens");
      parts_.special.bos = checked_id(ids[0]);
      parts_.special.add_bos = true;
    }
  }

  void read_merges(PieceIndex pieces) {
    const ListBpe::Options options{
        .byte_level = byte_level_,
        .whole_words = flag_or(model_, "ignore_merges", false),
        .byte_fallback = flag_or(model_, "byte_fallback", false),
        .unknown = model_.has("unk_token") ? pieces.find(model_.text("unk_token")) : std::nullopt,
        .fuse_unknown = flag_or(model_, "fuse_unk", false)};
    auto bpe = std::make_unique<ListBpe>(std::move(pieces), parts_.control_flags(), options);
    if (!model_.has("merges")) throw Error("the setting 'model.merges' is missing.");
    for (const Json& merge : array_at(model_, "merges")) {
      if (merge.is_string()) {
        bpe->add_merge(merge.get_ref<const std::string&>());
      } else if (merge.is_array() && merge.size() == 2 && merge[0].is_string() &&
                 merge[1].is_string()) {
        bpe->add_merge(merge[0].get_ref<const std::string&>(),
                       merge[1].get_ref<const std::string&>());
      } else {
        throw Error("an entry of 'model.merges' is neither a string nor a pair of strings.");
      }
    }
    parts_.bpe = std::move(bpe);
  }

  Settings file_;
  Settings model_;
  const FolderSettings& folder_;
  TokenizerParts parts_;
  bool byte_level_ = false;
  std::string space_mark_;  // what the vocabulary writes for a space, if anything else
};

}  // namespace

TokenizerParts read_tokenizer_json(const std::filesystem::path& path,
                                   const FolderSettings& folder) {
  return Reader(read_settings(path), folder).read();
}

}  // namespace synod
