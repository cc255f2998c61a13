// Patterns, normalisers and the streaming decoder, each alone.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "base/error.h"
#include "text/normalizer.h"
#include "text/pattern.h"
#include "text/stream_decoder.h"

namespace synod {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using ::testing::ThrowsMessage;

std::vector<std::string> matches(const Pattern& pattern, const std::string& text) {
  std::vector<std::string> found;
  pattern.find_all(text, [&](TextRange match) {
    found.push_back(text.substr(match.begin, match.end - match.begin));
  });
  return found;
}

TEST(Pattern, KeepsOnigurumasMeaning) {
  EXPECT_THAT(matches(Pattern(R"(\p{Han}+)"), "你好。世界"), ElementsAre("你好", "世界"));
  EXPECT_THAT(matches(Pattern(R"([\p{L}&&[^\p{Han}]]+)"), "ab&中c"), ElementsAre("ab", "c"));
  EXPECT_THAT(matches(Pattern(R"(\s+)"), "\u180E\u0085\u3000"), ElementsAre("\u0085\u3000"));
  EXPECT_THAT(matches(Pattern(R"([\u0041\x{42}\x43\v]+)"), "ABC\v\nD"), ElementsAre("ABC\v"));
  EXPECT_THAT(matches(Pattern::exactly("[a]+."), "a. [a]+."), ElementsAre("[a]+."));
}

TEST(Pattern, KnowsTheCharactersOfUnicode16) {
  EXPECT_THAT(matches(Pattern(R"(\p{Han}+)"), "a中\U00031350b"), ElementsAre("中\U00031350"));
  EXPECT_THAT(matches(Pattern(R"(\p{Lu})"), "\u1C89\u1C8A"), ElementsAre("\u1C89"));
  EXPECT_THAT(matches(Pattern::exactly("\u1C89"), "\u10A0\u1C89"), ElementsAre("\u1C89"));
}

TEST(Pattern, RefusesWhatPcre2ReadsDifferently) {
  for (const auto& [source, cause] : {std::pair{R"(\w+)", R"(uses '\w')"},
                                      {R"(\p{N}{1,3}+)", "uses '}+'"},
                                      {"[a[b]]", "uses '[['"},
                                      {"[a&&b]", "uses '&&'"},
                                      {"(?m:.)", "uses '(?m'"},
                                      {"[a", "ends too early"},
                                      {R"(\p{L)", "ends too early"},
                                      {"(a", "parenthesis"}}) {
    const std::string text = source;
    EXPECT_THAT([&] { return Pattern(text); }, ThrowsMessage<Error>(HasSubstr(cause)));
  }
}

TEST(Pattern, GrowsItsStackForARepeatedGroup) {
  const std::string run(1'000'000, 'a');
  EXPECT_TRUE(matches(Pattern(R"([\p{L}&&[^\p{Han}]]+!?)"), run) == std::vector{run});
}

TEST(Pattern, EndsARunawayMatchWithAnError) {
  EXPECT_THAT([] { matches(Pattern("(a|aa)+(?=[bc])"), std::string(100, 'a')); },
              ThrowsMessage<Error>(HasSubstr("cannot split")));
}

std::vector<std::string> literal_parts(const MarkedText& marked) {
  std::vector<std::string> parts;
  parts.reserve(marked.literal.size());
  for (const auto& [begin, end] : marked.literal) {
    parts.push_back(marked.text.substr(begin, end - begin));
  }
  return parts;
}

TEST(Normalizer, MovesLiteralRangesWithTheText) {
  const MarkedText composed = unicode_normalizer(NormalForm::nfc)(
      {.text = "e\u0301>\u212B<e\u0301", .literal = {{4, 7}, {9, 11}}});
  EXPECT_EQ(composed.text, "\u00E9>\u00C5<\u00E9");
  EXPECT_THAT(literal_parts(composed), ElementsAre("\u00C5", "\u00E9"));

  const MarkedText marked = replace_normalizer(Pattern(" "), "__")(
      prepend_normalizer(" ")({.text = "a b c d", .literal = {{1, 3}, {6, 7}}}));
  EXPECT_EQ(marked.text, "__a__b__c__d");
  EXPECT_THAT(literal_parts(marked), ElementsAre("__b", "d"));
}

// One token for each byte, then a control token and a word.
class ByteTokenizer : public Tokenizer {
 public:
  static constexpr Token kEnd = 256;
  static constexpr Token kWord = 257;

  explicit ByteTokenizer(bool leading_space = false) : leading_space_(leading_space) {
    for (int byte = 0; byte < 256; ++byte) bytes_.emplace_back(1, static_cast<char>(byte));
    bytes_.insert(bytes_.end(), {"<end>", " word"});
  }

  std::vector<Token> encode(std::string_view text, std::span<const TextRange>) const override {
    std::vector<Token> tokens;
    for (const unsigned char byte : text) tokens.push_back(byte);
    return tokens;
  }
  std::string_view bytes(Token token) const override { return bytes_.at(token); }
  bool is_control(Token token) const override { return token == kEnd; }
  int size() const override { return static_cast<int>(bytes_.size()); }
  const SpecialTokens& special() const override { return special_; }
  bool adds_leading_space() const override { return leading_space_; }

 private:
  bool leading_space_;
  std::vector<std::string> bytes_;
  SpecialTokens special_;
};

TEST(StreamDecoder, HoldsACharacterUntilItIsWhole) {
  const ByteTokenizer tokenizer;
  StreamDecoder decoder(tokenizer);
  std::vector<std::string> parts;
  for (const Token token : tokenizer.encode("aé🙂", {})) parts.push_back(decoder.push(token));
  EXPECT_THAT(parts, ElementsAre("a", "", "é", "", "", "", "🙂"));
  EXPECT_THAT(decoder.finish(), IsEmpty());
}

TEST(StreamDecoder, ReplacesInvalidBytesAsPythonDoes) {
  const ByteTokenizer tokenizer;
  const auto repaired = [&](std::string_view bytes) {
    return decode(tokenizer, tokenizer.encode(bytes, {}));
  };
  EXPECT_EQ(repaired("\xF0\x9F\x99!"), "\uFFFD!");
  EXPECT_EQ(repaired("!\xF0\x9F"), "!\uFFFD");
  EXPECT_EQ(repaired("\x80\xFF"), "\uFFFD\uFFFD");
  EXPECT_EQ(repaired("\xC0\xAF"), "\uFFFD\uFFFD");                      // overlong
  EXPECT_EQ(repaired("\xE0\x80\xAF"), "\uFFFD\uFFFD\uFFFD");            // overlong
  EXPECT_EQ(repaired("\xED\xA0\x80"), "\uFFFD\uFFFD\uFFFD");            // a surrogate
  EXPECT_EQ(repaired("\xF4\x90\x80\x80"), "\uFFFD\uFFFD\uFFFD\uFFFD");  // past U+10FFFF
}

TEST(StreamDecoder, HidesControlTokensAndTheLeadingSpace) {
  const std::vector<Token> tokens = {ByteTokenizer::kEnd, ByteTokenizer::kWord,
                                     ByteTokenizer::kWord};
  EXPECT_EQ(decode(ByteTokenizer(), tokens), " word word");
  EXPECT_EQ(decode(ByteTokenizer(), tokens, {.hide_control = false}), "<end> word word");
  EXPECT_EQ(decode(ByteTokenizer(true), tokens), "word word");
  EXPECT_EQ(decode(ByteTokenizer(true), tokens, {.continues_text = true}), " word word");
}

}  // namespace
}  // namespace synod
