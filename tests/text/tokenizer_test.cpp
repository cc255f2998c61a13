// What `synod tokenize` does not show: stop tokens, literal ranges, bytes, and damaged input.
// tests/e2e/test_tokenizer.py compares ids with the vendors' libraries.
#include "text/tokenizer.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cstdlib>
#include <fstream>
#include <map>

#include "base/error.h"
#include "text/readers.h"
#include "text/spelling.h"
#include "text/stream_decoder.h"

namespace synod {
namespace {

namespace fs = std::filesystem;
using namespace std::string_literals;
using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::ThrowsMessage;
using ::testing::UnorderedElementsAre;

using Files = std::map<std::string, std::string>;

std::unique_ptr<Tokenizer> load(const Files& files) {
  struct Folder {
    std::string path = fs::temp_directory_path() / "synod-text-XXXXXX";
    ~Folder() { fs::remove_all(path); }
  } folder;
  SYNOD_CHECK(mkdtemp(folder.path.data()));
  for (const auto& [name, text] : files) std::ofstream(fs::path(folder.path) / name) << text;
  return load_tokenizer(fs::path(folder.path));
}

void expect_refusal(const Files& files, const std::string& file, const std::string& cause) {
  EXPECT_THAT([&] { load(files); },
              ThrowsMessage<ModelError>(AllOf(HasSubstr(file), HasSubstr(cause))));
}

std::unique_ptr<Tokenizer> load_gguf(const std::string& keys) {
  const Settings metadata = parse_settings(R"({"tokenizer.ggml": {)" + keys + "}}", "model.gguf");
  return make_tokenizer(read_gguf_vocabulary(metadata));
}

const std::string kByteLevel = R"({
  "normalizer": {"type": "NFC"},
  "pre_tokenizer": {"type": "ByteLevel", "add_prefix_space": false, "use_regex": false},
  "post_processor": null,
  "added_tokens": [
    {"id": 7, "content": "<e>", "special": true},
    {"id": 8, "content": "<b>", "special": true},
    {"id": 9, "content": "<t>", "special": false, "normalized": true},
    {"id": 10, "content": "  ", "special": false}],
  "model": {
    "type": "BPE", "ignore_merges": true,
    "vocab": {"<": 0, ">": 1, "e": 2, "t": 3, "Ã": 4, "©": 5, "<e": 6, "<e>": 7},
    "merges": ["< e", ["<e", ">"]]}})";

Files changed(std::string_view from, std::string_view to) {
  return {{"tokenizer.json", replace_all(kByteLevel, from, to)}};
}

std::unique_ptr<Tokenizer> load_with(Files settings) {
  settings["tokenizer.json"] = kByteLevel;
  return load(settings);
}

TEST(Literal, SpellsOutAMarkerThatItTouches) {
  const auto tokenizer = load_with({});
  using Ranges = std::vector<TextRange>;
  EXPECT_THAT(tokenizer->encode("<e><e><e>"), ElementsAre(7, 7, 7));
  // Neither the merges nor the lookup of whole words may bring the marker back.
  EXPECT_THAT(tokenizer->encode("<e><e><e>", Ranges{{3, 6}}), ElementsAre(7, 6, 1, 7));
  EXPECT_THAT(tokenizer->encode("<e><e><e>", Ranges{{2, 4}}), ElementsAre(6, 1, 6, 1, 7));
  EXPECT_THAT(tokenizer->encode("<e><e>", Ranges{{1, 1}, {5, 99}}), ElementsAre(7, 6, 1));
  EXPECT_THAT(tokenizer->encode("t  t", Ranges{{0, 4}}), ElementsAre(3, 10, 3));
}

TEST(Literal, HoldsForAMarkerThatIsFoundAfterNormalising) {
  const std::vector<TextRange> user = {{9, 15}};
  EXPECT_THAT(load_with({})->encode("<e>e\u0301<t>e\u0301<t><t>", user),
              ElementsAre(7, 4, 5, 9, 4, 5, 0, 3, 1, 9));
}

TEST(Folder, GivesBytesAndControlFlags) {
  const auto tokenizer = load_with({});
  EXPECT_EQ(tokenizer->size(), 11);
  EXPECT_EQ(tokenizer->bytes(4), "\xC3");
  EXPECT_EQ(tokenizer->bytes(9), "<t>");
  EXPECT_TRUE(tokenizer->is_control(7));
  for (const Token id : {-1, 0, 9, 11}) EXPECT_FALSE(tokenizer->is_control(id));
  for (const Token id : {-1, 11}) EXPECT_EQ(tokenizer->bytes(id), "");
}

TEST(Folder, GathersStopTokensFromEveryFile) {
  const auto tokenizer =
      load_with({{"tokenizer_config.json",
                  R"({"eos_token": {"content": "<e>"},
                      "added_tokens_decoder": {"12": {"content": "<x>", "special": true}}})"},
                 {"special_tokens_map.json", R"({"eos_token": "<x>", "bos_token": "<b>"})"},
                 {"generation_config.json", R"({"eos_token_id": [7, 3]})"},
                 {"config.json", R"({"text_config": {"eos_token_id": 9}})"}});
  EXPECT_THAT(tokenizer->special().stop, UnorderedElementsAre(7, 12, 3, 9));
  EXPECT_EQ(tokenizer->special().eos, 7);
  EXPECT_EQ(tokenizer->special().bos, 8);
  EXPECT_FALSE(tokenizer->special().add_bos);
}

TEST(Folder, IgnoresTheDefaultIdsOfAConfigThatWasSavedAgain) {
  const std::string ids = R"({"bos_token_id": 1, "eos_token_id": 2, "_from_model_config": true})";
  const auto tokenizer = load_with({{"tokenizer_config.json", R"({"eos_token": "<e>"})"},
                                    {"generation_config.json", ids},
                                    {"config.json", ids}});
  EXPECT_THAT(tokenizer->special().stop, ElementsAre(7));
  EXPECT_EQ(tokenizer->special().bos, std::nullopt);
  EXPECT_THAT(load_with({{"config.json", ids}})->special().stop, ElementsAre(2));
}

TEST(Folder, TakesBosFromThePostProcessorOrTheConfig) {
  const auto templated = load(changed("null", R"({"type": "Sequence", "processors": [
      {"type": "ByteLevel"},
      {"type": "TemplateProcessing", "special_tokens": {"<b>": {"ids": [8]}},
       "single": [{"SpecialToken": {"id": "<b>"}}, {"Sequence": {"id": "A"}}]}]})"));
  const auto configured =
      load_with({{"tokenizer_config.json", R"({"bos_token": "<b>", "add_bos_token": true})"}});
  for (const Tokenizer* tokenizer : {templated.get(), configured.get()}) {
    EXPECT_EQ(tokenizer->special().bos, 8);
    EXPECT_TRUE(tokenizer->special().add_bos);
    EXPECT_THAT(tokenizer->encode("t"), ElementsAre(3));
  }
}

TEST(Folder, DecodesSentencePieceSpellings) {
  const auto tokenizer = load({{"tokenizer.json", R"({
      "pre_tokenizer": {"type": "Metaspace", "replacement": "▁", "prepend_scheme": "first"},
      "model": {"type": "BPE", "byte_fallback": true, "merges": ["▁ a"],
                "vocab": {"▁": 0, "a": 1, "▁a": 2, "<0x0A>": 3}}})"}});
  EXPECT_THAT(tokenizer->encode("a a\n"), ElementsAre(2, 2, 3));
  EXPECT_EQ(decode(*tokenizer, std::vector{2, 2, 3}), "a a\n");
}

TEST(Folder, NamesWhatItCannotRead) {
  const std::string json = "tokenizer.json";
  expect_refusal(changed("BPE", "Unigram"), json, "Unigram");
  expect_refusal(changed("NFC", "Precompiled"), json, "Precompiled");
  expect_refusal(changed("ByteLevel", "Whitespace"), json, "Whitespace");
  expect_refusal(changed("null", R"({"type": "BertProcessing"})"), json, "BertProcessing");
  expect_refusal(changed(R"("ignore_merges": true)", R"("dropout": 0.1)"), json, "dropout");
  expect_refusal(changed("< e", "< x"), json, "needs the token 'x'");
  expect_refusal(changed(R"("< e")", "5"), json, "model.merges");
  expect_refusal(changed(R"("id": 9)", R"("id": 4000000000)"), json, "4000000000");
  expect_refusal(changed(R"("id": 9)", R"("id": "9")"), json, "added_tokens[2].id");
  expect_refusal({{json, kByteLevel.substr(0, 200)}}, json, "not valid JSON");
  expect_refusal({{"tokenizer.model", "x"}}, "tokenizer.model", json);
  expect_refusal({}, "synod-text-", "neither tokenizer.json nor tiktoken.model");

  const std::string model = "tiktoken.model";
  expect_refusal({{model, "IQ== 0\nI"}}, model, "line 2");
  expect_refusal({{model, "IQ== 0\nIg== 0"}}, model, "line 2 repeats");
  expect_refusal({{model, "IQ== 0\nIg== 2"}}, model, "the id 1");
  expect_refusal({{model, "IQ== 0"}}, model, "the byte 0x00");
  expect_refusal({{model, "version https://git-lfs.github.com/spec/v1\n"}}, model, "LFS");
  expect_refusal({{model, "IQ== 0"}, {"tokenizer_config.json", R"({"tokenizer_class": "Qwen"})"}},
                 "tokenizer_config.json", "Qwen");
}

class Kimi : public ::testing::Test {
 protected:
  void SetUp() override {
    const fs::path folder = "../shared/data/tokenizers/kimi";
    if (!fs::exists(folder) && !std::getenv("CI")) GTEST_SKIP() << folder << " is missing";
    static const std::unique_ptr<Tokenizer> loaded = load_tokenizer(folder);
    tokenizer = loaded.get();
  }

  const Tokenizer* tokenizer = nullptr;
};

TEST_F(Kimi, KnowsItsSpecialTokens) {
  EXPECT_EQ(tokenizer->size(), 163840);
  EXPECT_THAT(tokenizer->special().stop, UnorderedElementsAre(163585, 163586));
  EXPECT_FALSE(tokenizer->special().add_bos);
  const std::vector<Token> tokens = tokenizer->encode("<think><|reserved_token_163589|><|im_end|>");
  EXPECT_THAT(tokens, ElementsAre(163606, 163589, 163586));
  EXPECT_EQ(decode(*tokenizer, tokens), "<think>");
}

TEST_F(Kimi, NeverCutsAMarkerInTwo) {
  std::string pads;
  for (int i = 0; i < 2000; ++i) pads += "<|media_pad|>";  // over 25,000 characters
  EXPECT_EQ(tokenizer->encode(pads), std::vector<Token>(2000, 163605));
}

TEST_F(Kimi, TakesInvalidUtf8AndNul) {
  EXPECT_EQ(decode(*tokenizer, tokenizer->encode("a\0b\xFF\xED\xA0<think>\xF0\x9F"s)),
            "a\0b\uFFFD\uFFFD\uFFFD<think>\uFFFD"s);
  const std::vector<TextRange> user = {{2, 9}};
  const std::vector<Token> tokens = tokenizer->encode("\xFF\xFF<think></think>", user);
  EXPECT_EQ(std::ranges::count(tokens, 163606), 0);
  EXPECT_EQ(tokens.back(), 163607);
}

TEST(Gguf, ShowsKimisReasoningMarkersAndStopsAtTheTurnsEnd) {
  std::string tokens;
  std::string types;
  for (int byte = 0; byte < 256; ++byte) {
    const std::string spelling = to_byte_alphabet(std::string(1, static_cast<char>(byte)));
    tokens += (byte == '"' || byte == '\\' ? "\"\\" : "\"") + spelling + "\", ";
    types += "1, ";
  }
  const auto tokenizer = load_gguf(
      R"("model": "gpt2", "pre": "kimi-k2", "eos_token_id": 256, "tokens": [)" + tokens +
      R"("[EOS]", "<|im_end|>", "<think>", "<|tool_call_begin|>", "[PAD260]"], "token_type": [)" +
      types + "3, 3, 3, 3, 5]");
  EXPECT_THAT(tokenizer->special().stop, UnorderedElementsAre(256, 257));
  EXPECT_EQ(decode(*tokenizer, std::vector{256, 257, 258, 259, 260}), "<think><|tool_call_begin|>");
}

const std::string kMiniMax = R"("model": "gpt2", "pre": "minimax-m2", "merges": [],
    "tokens": ["a", "b", "c", "[e~[", "<x>", "<y>"], "token_type": [1, 1, 1, 3, 3, 3], )";

TEST(Gguf, StopsOnEachKindOfEndingButNotOnOrdinaryText) {
  const auto listed = load_gguf(kMiniMax + R"("eot_token_id": 4, "eom_token_id": 5)");
  EXPECT_THAT(listed->special().stop, UnorderedElementsAre(3, 4, 5));

  const auto wrong =
      load_gguf(kMiniMax + R"("bos_token_id": 1, "eos_token_id": 2, "add_bos_token": true)");
  EXPECT_THAT(wrong->special().stop, ElementsAre(3));
  EXPECT_EQ(wrong->special().eos, 3);
  EXPECT_FALSE(wrong->special().add_bos);
}

const std::string kSentencePiece = R"("model": "llama", "bos_token_id": 1,
    "tokens": ["<unk>", "<s>", "<0x0A>", "▁", "a", "▁a"], "token_type": [2, 3, 6, 1, 1, 1],
    "scores": [0, 0, 0, -1, -2, -3])";

TEST(Gguf, ReadsSentencePiece) {
  const auto tokenizer = load_gguf(kSentencePiece);
  EXPECT_TRUE(tokenizer->special().add_bos);
  EXPECT_THAT(tokenizer->encode("a a\nxy<s>a"), ElementsAre(5, 5, 2, 0, 1, 5));
  EXPECT_EQ(decode(*tokenizer, std::vector{1, 5, 5, 2}), "a a\n");

  const auto bare = load_gguf(kSentencePiece + R"(, "add_space_prefix": false)");
  EXPECT_THAT(bare->encode("a a"), ElementsAre(4, 5));
  EXPECT_EQ(decode(*bare, std::vector{5}), " a");
}

TEST(Gguf, NamesWhatItCannotRead) {
  const auto expect = [](const std::string& keys, const std::string& cause) {
    EXPECT_THAT([&] { load_gguf(keys); }, ThrowsMessage<Error>(HasSubstr(cause)));
  };
  expect(replace_all(kSentencePiece, "llama", "bert"), "'bert'");
  expect(replace_all(kSentencePiece, ", -3", ""), "scores has 5 entries");
  expect(replace_all(kSentencePiece, "[2, ", "["), "token_type has 5 entries");
  expect(kMiniMax + R"("eos_token_id": 6)", "eos_token_id is 6");
}

}  // namespace
}  // namespace synod
