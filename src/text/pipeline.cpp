#include "text/pipeline.h"

#include <algorithm>

#include "base/error.h"

namespace synod {
namespace {

// Offsets within a word have 32 bits, and normalising may lengthen a text elevenfold.
constexpr size_t kMaxTextBytes = size_t{256} << 20;

// A part of a text, with the parts of the ranges that fall in it.
MarkedText slice(std::string_view text, std::span<const TextRange> literal, TextRange part) {
  MarkedText result{.text = std::string(text.substr(part.begin, part.end - part.begin))};
  for (auto range = std::ranges::upper_bound(literal, part.begin, {}, &TextRange::end);
       range != literal.end() && range->begin < part.end; ++range) {
    const size_t begin = std::max(range->begin, part.begin);
    const size_t end = std::min(range->end, part.end);
    if (begin < end) result.literal.push_back({begin - part.begin, end - part.begin});
  }
  return result;
}

class Pipeline : public Tokenizer {
 public:
  explicit Pipeline(TokenizerParts parts)
      : parts_(std::move(parts)), control_(parts_.control_flags()) {
    for (AddedToken token : parts_.added) {
      if (token.normalized) token.text = normalize({.text = token.text}).text;
      (token.normalized ? normalized_tokens_ : raw_tokens_).add(token);
    }
  }

  std::vector<Token> encode(std::string_view text,
                            std::span<const TextRange> literal) const override {
    if (text.size() > kMaxTextBytes) {
      throw Error("The text has {} bytes, and the tokenizer takes at most {}.", text.size(),
                  kMaxTextBytes);
    }
    std::vector<Token> tokens;
    Merger merger;
    // Each pre-tokenizer hands its words to the next, and the last to the merges.
    std::vector<WordSink> sinks(parts_.pre_tokenizers.size() + 1);
    for (size_t i = 0; i + 1 < sinks.size(); ++i) {
      sinks[i] = [&, i](std::string_view word, bool first) {
        parts_.pre_tokenizers[i](word, first, sinks[i + 1]);
      };
    }
    sinks.back() = [&](std::string_view word, bool) { parts_.bpe->encode(word, merger, tokens); };

    const MarkedText whole = repair_utf8(slice(text, literal, {0, text.size()}));
    const auto cuts = parts_.find_cuts ? parts_.find_cuts(whole.text) : std::vector<size_t>();
    for (const auto& [range, token] : raw_tokens_.split(whole.text, whole.literal)) {
      if (token) {
        tokens.push_back(*token);
        continue;
      }
      for (size_t begin = range.begin; begin < range.end;) {
        const auto cut = std::ranges::upper_bound(cuts, begin);
        const size_t end = cut == cuts.end() ? range.end : std::min(*cut, range.end);
        encode_stretch(slice(whole.text, whole.literal, {begin, end}), begin == 0, sinks.front(),
                       tokens);
        begin = end;
      }
    }
    return tokens;
  }

  std::string_view bytes(Token token) const override {
    return has(token) ? parts_.bytes[token] : std::string_view();
  }
  bool is_control(Token token) const override { return has(token) && control_[token]; }
  int size() const override { return static_cast<int>(parts_.bytes.size()); }
  const SpecialTokens& special() const override { return parts_.special; }
  bool adds_leading_space() const override { return parts_.adds_leading_space; }

 private:
  bool has(Token token) const { return token >= 0 && token < size(); }

  MarkedText normalize(MarkedText text) const {
    for (const Normalizer& normalizer : parts_.normalizers) text = normalizer(text);
    return text;
  }

  // `sink` appends to `tokens`.
  void encode_stretch(MarkedText stretch, bool first, const WordSink& sink,
                      std::vector<Token>& tokens) const {
    const MarkedText normal = normalize(std::move(stretch));
    for (const auto& [range, token] : normalized_tokens_.split(normal.text, normal.literal)) {
      if (token) {
        tokens.push_back(*token);
      } else {
        sink(std::string_view(normal.text).substr(range.begin, range.end - range.begin),
             first && range.begin == 0);
      }
    }
  }

  TokenizerParts parts_;
  std::vector<bool> control_;
  AddedTokenFinder raw_tokens_;
  AddedTokenFinder normalized_tokens_;
};

}  // namespace

void TokenizerParts::set_bytes(Token id, std::string value) {
  if (id >= std::ssize(bytes)) bytes.resize(id + 1);
  bytes[id] = std::move(value);
}

void TokenizerParts::add(AddedToken token) {
  if (!added_by_id_.try_emplace(token.id, added.size()).second) return;
  set_bytes(token.id, token.text);
  added.push_back(std::move(token));
}

const AddedToken* TokenizerParts::find_added(Token id) const {
  const auto found = added_by_id_.find(id);
  return found == added_by_id_.end() ? nullptr : &added[found->second];
}

const AddedToken* TokenizerParts::find_added(std::string_view text) const {
  const auto found = std::ranges::find(added, text, &AddedToken::text);
  return found == added.end() ? nullptr : &*found;
}

std::vector<bool> TokenizerParts::control_flags() const {
  std::vector<bool> flags(bytes.size());
  for (const AddedToken& token : added) flags[token.id] = token.control;
  return flags;
}

void TokenizerParts::stop_on(Token id) {
  if (std::ranges::find(special.stop, id) == special.stop.end()) special.stop.push_back(id);
}

std::unique_ptr<Tokenizer> make_tokenizer(TokenizerParts parts) {
  return std::make_unique<Pipeline>(std::move(parts));
}

}  // namespace synod
