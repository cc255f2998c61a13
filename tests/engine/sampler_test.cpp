#include "engine/sampler.h"

#include <gmock/gmock.h>
#include <unistd.h>
#include <nlohmann/json.hpp>

#include <algorithm>
#include <cmath>
#include <fstream>
#include <limits>
#include <numeric>

#include "base/error.h"
#include "formats/checkpoint.h"
#include "text/tokenizer.h"

namespace synod {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::ThrowsMessage;
using Floats = std::vector<float>;

constexpr float kInfinity = std::numeric_limits<float>::infinity();

// Tokens 0 to 4 are letters, and the next two hold a line end.
class Letters : public Tokenizer {
 public:
  std::vector<Token> encode(std::string_view, std::span<const TextRange>) const override {
    return {};
  }
  std::string_view bytes(Token token) const override { return pieces_.at(token); }
  bool is_control(Token) const override { return false; }
  int size() const override { return static_cast<int>(pieces_.size()); }
  const SpecialTokens& special() const override { return special_; }

 private:
  std::vector<std::string> pieces_ = {"a", "b", "c", "d", "e", "\n", ".\n"};
  SpecialTokens special_;
};
const Letters kLetters;

Floats logits_of(Floats probabilities) {
  for (float& value : probabilities) value = std::log(value) + 7;
  return probabilities;
}

std::vector<Token> draw(const SamplingSettings& settings, const Floats& logits, int count) {
  Sampler sampler(settings, kLetters, std::ssize(logits));
  std::vector<Token> tokens(count);
  for (Token& token : tokens) {
    Floats copy = logits;
    token = sampler.sample(copy);
  }
  return tokens;
}

// Each token's count must lie within five standard deviations of its weight's share.
void expect_shares(SamplingSettings settings, const Floats& logits,
                   const std::vector<double>& weights) {
  constexpr int kDraws = 20'000;
  settings.seed = 1;
  std::vector<int> counts(logits.size());
  for (const Token token : draw(settings, logits, kDraws)) ++counts[token];
  const double total = std::accumulate(weights.begin(), weights.end(), 0.0);
  for (size_t token = 0; token < logits.size(); ++token) {
    const double share = weights[token] / total;
    EXPECT_NEAR(counts[token], kDraws * share, 5 * std::sqrt(kDraws * share * (1 - share)))
        << "token " << token;
  }
}

Floats penalized(const SamplingSettings& settings, const std::vector<Token>& text,
                 Floats logits = Floats(7)) {
  Sampler sampler(settings, kLetters, std::ssize(logits));
  for (const Token token : text) sampler.accept(token);
  sampler.sample(logits);
  return logits;
}

const Floats kFour = logits_of({0.1F, 0.4F, 0.2F, 0.3F});

TEST(Sampler, DrawsFromTheSoftmax) { expect_shares({}, kFour, {1, 4, 2, 3}); }

TEST(Sampler, TemperatureRaisesProbabilitiesToItsInverse) {
  expect_shares({.temperature = 0.5F}, kFour, {1, 16, 4, 9});
  expect_shares({.temperature = 2}, kFour, {1, 2, std::sqrt(2), std::sqrt(3)});
  expect_shares({.temperature = 1e-30F}, kFour, {0, 1, 0, 0});
  expect_shares({.temperature = 0}, {1, 3, 3, 2}, {0, 1, 0, 0});
}

TEST(Sampler, TopK) {
  expect_shares({.top_k = 2}, kFour, {0, 4, 0, 3});
  expect_shares({.top_k = 9}, kFour, {1, 4, 2, 3});
  expect_shares({.top_k = 2}, {0, 1, 1, 1, 1, 1}, {0, 1, 1, 0, 0, 0});
}

TEST(Sampler, TopPKeepsTheTokenThatCrossesIt) {
  expect_shares({.top_p = 0.69F}, kFour, {0, 4, 0, 3});
  expect_shares({.top_p = 0.71F}, kFour, {0, 4, 2, 3});
  expect_shares({.top_p = 0}, kFour, {0, 1, 0, 0});
  expect_shares({.top_p = 0.5F}, {1, 1, 1, 1}, {1, 1, 0, 0});
}

TEST(Sampler, MinPIsRelativeToTheLikeliest) {
  expect_shares({.min_p = 0.49F}, kFour, {0, 4, 2, 3});
  expect_shares({.min_p = 0.51F}, kFour, {0, 4, 0, 3});
  expect_shares({.min_p = 1}, kFour, {0, 1, 0, 0});
}

TEST(Sampler, EachFilterSeesWhatTheLastOneLeft) {
  // 16 and 9 of 30 pass 0.8; before temperature, 4 and 3 of 10 would not.
  expect_shares({.temperature = 0.5F, .top_p = 0.8F}, kFour, {0, 16, 0, 9});
  // 4 and 3 of the top three's 9 pass 0.75.
  expect_shares({.top_k = 3, .top_p = 0.75F}, kFour, {0, 4, 0, 3});
  // Had min-p gone first, 4 of the remaining 7 would pass 0.55 alone.
  expect_shares({.top_p = 0.55F, .min_p = 0.6F}, kFour, {0, 4, 0, 3});
}

TEST(Sampler, AgreesWithAFullSortOnALargeVocabulary) {
  constexpr int kVocabulary = 200'000;
  std::mt19937_64 random(3);
  Floats logits(kVocabulary);
  for (float& logit : logits) logit = static_cast<float>(random() % 4000) / 200;  // with many ties
  std::vector<Token> order(kVocabulary);
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, [&](Token a, Token b) { return logits[a] > logits[b]; });

  for (const auto& [top_k, top_p] : {std::pair{0, 0.9F}, {777, 1.0F}, {5000, 0.6F}}) {
    const size_t most = top_k > 0 ? top_k : kVocabulary;
    double total = 0;
    for (size_t i = 0; i < most; ++i) total += std::exp(double{logits[order[i]]});
    Floats filtered(kVocabulary, -kInfinity);
    double kept = 0;
    for (size_t i = 0; i < most && kept < top_p * total; ++i) {
      filtered[order[i]] = logits[order[i]];
      kept += std::exp(double{logits[order[i]]});
    }
    EXPECT_EQ(draw({.top_k = top_k, .top_p = top_p, .seed = 5}, logits, 20),
              draw({.seed = 5}, filtered, 20));
  }
}

TEST(Sampler, ASeedFixesTheChoices) {
  // Sixteen equal tokens take the top four bits of MT19937-64's outputs. For its default seed they
  // begin 0xC96D..., 0x401F..., 0xB5EE..., and the C++ standard gives the 10,000th.
  const std::vector<Token> tokens = draw({.seed = 5489}, Floats(16), 10'000);
  EXPECT_THAT(std::vector(tokens.begin(), tokens.begin() + 3), ElementsAre(0xC, 0x4, 0xB));
  EXPECT_EQ(tokens.back(), 9981545732273789042ULL >> 60);
  EXPECT_NE(draw({.seed = 1}, Floats(16), 32), draw({.seed = 2}, Floats(16), 32));
  EXPECT_NE(draw({}, Floats(16), 32), draw({}, Floats(16), 32));
}

TEST(Sampler, LogitBias) {
  expect_shares({.logit_bias = {{0, std::log(5.0F)}, {1, -kInfinity}}}, kFour, {5, 0, 2, 3});
  expect_shares({.logit_bias = {{2, kInfinity}}}, kFour, {0, 0, 1, 0});
  EXPECT_THAT(
      [] {
        draw({.logit_bias = {{4, 1}}}, kFour, 1);
      },
      ThrowsMessage<Error>(HasSubstr("token 4")));
}

TEST(Sampler, RefusesLogitsThatGiveNoDistribution) {
  for (const float temperature : {0.0F, 1.0F}) {
    const auto sampling = [=](const Floats& logits) {
      return [=] { draw({.temperature = temperature, .top_k = 1}, logits, 1); };
    };
    EXPECT_THAT(sampling({9, 1, std::nanf("")}), ThrowsMessage<Error>(HasSubstr("NaN")));
    EXPECT_THAT(sampling({9, kInfinity}), ThrowsMessage<Error>(HasSubstr("infinity")));
    EXPECT_THAT(sampling({-kInfinity, -kInfinity}), ThrowsMessage<Error>(HasSubstr("banned")));
  }
}

TEST(Penalties, RepeatThenPresenceAndFrequency) {
  SamplingSettings settings{.repeat_penalty = 2, .presence_penalty = 1, .frequency_penalty = 0.25F};
  const std::vector<Token> text = {2, 0, 0, 0, 1};
  EXPECT_THAT(penalized(settings, text, {8, -8, 4, 4}), ElementsAre(2.25, -17.25, 0.75, 4));
  settings.penalty_window = 3;
  EXPECT_THAT(penalized(settings, text, {8, -8, 4, 4}), ElementsAre(2.5, -17.25, 4, 4));
  settings.penalty_window = 0;
  EXPECT_THAT(penalized(settings, text, {8, -8, 4, 4}), ElementsAre(8, -8, 4, 4));
}

TEST(Dry, GrowsWithTheRepetitionThatATokenWouldExtend) {
  // After "abcd bce abc", d would extend "abc" and e would extend "bc".
  const std::vector<Token> text = {0, 1, 2, 3, 1, 2, 4, 0, 1, 2};
  EXPECT_THAT(penalized({.dry_multiplier = 2, .dry_base = 3}, text),
              ElementsAre(0, 0, 0, -6, -2, 0, 0));
  EXPECT_THAT(penalized({.dry_multiplier = 2, .dry_base = 3, .dry_window = 9}, text),
              ElementsAre(0, 0, 0, -2, -2, 0, 0));
}

TEST(Dry, BreakersEndARepetitionAndGoUnpunished) {
  SamplingSettings settings{.dry_multiplier = 1, .dry_base = 2};
  const std::vector<Token> text = {0, 6, 1, 2, 3, 0, 6, 1, 2};
  EXPECT_EQ(penalized(settings, text)[3], -1);
  EXPECT_EQ(penalized(settings, {0, 1, 5, 0, 1})[5], 0);
  settings.dry_breakers = {};
  EXPECT_EQ(penalized(settings, text)[3], -4);
  settings.dry_breakers = {"a.\nb"};  // across three tokens
  EXPECT_EQ(penalized(settings, text)[3], 0);
}

TEST(Dry, AgreesWithItsDefinitionOnRandomTexts) {
  std::mt19937_64 random(1);
  for (int trial = 0; trial < 300; ++trial) {
    std::vector<Token> text(1 + random() % 40);
    for (Token& token : text) token = static_cast<Token>(random() % (2 + trial % 2));
    Floats expected(7);
    for (size_t next = 1; next < text.size(); ++next) {
      size_t length = 0;
      while (length < next && text[next - 1 - length] == text[text.size() - 1 - length]) ++length;
      if (length < 2) continue;
      expected[text[next]] = std::min(expected[text[next]], -std::exp2f(length - 2));
    }
    ASSERT_EQ(penalized({.dry_multiplier = 1, .dry_base = 2}, text), expected) << trial;
  }
}

// A quadratic search would take minutes.
TEST(Dry, CopesWithAMillionEqualTokens) {
  EXPECT_THAT(penalized({.dry_multiplier = 1}, std::vector<Token>(1'000'000, 1), {0, 0}),
              ElementsAre(0, -1e30F));
}

// A checkpoint with settings and no tensors.
class SettingsOnly : public Checkpoint {
 public:
  // `stated` is GGUF metadata or generation_config.json, as JSON; empty for none.
  SettingsOnly(Container container, std::string architecture, std::string_view stated)
      : container_(container), architecture_(std::move(architecture)) {
    const bool gguf = container == Container::gguf;
    metadata_ = Settings(parse_json(gguf ? stated : R"({"top_k": 50})", "test"), "model");
    if (gguf || stated.empty()) return;
    file_ = testing::TempDir() + std::to_string(getpid()) + "generation_config.json";
    std::ofstream(*file_) << stated;
  }
  ~SettingsOnly() override {
    if (file_) std::remove(file_->c_str());
  }

  Container container() const override { return container_; }
  const std::string& location() const override { return architecture_; }
  std::string architecture() const override { return architecture_; }
  const Settings& metadata() const override { return metadata_; }
  const Settings& settings() const override { return metadata_; }
  std::span<const StoredTensor> tensors() const override { return {}; }
  const StoredTensor* find(std::string_view) const override { return nullptr; }
  std::optional<std::filesystem::path> side_file(std::string_view) const override { return file_; }
  Totals totals() const override { return {}; }

 private:
  Container container_;
  std::string architecture_;
  Settings metadata_;
  std::optional<std::filesystem::path> file_;
};

// Temperature, top-k, top-p, min-p, repeat penalty and its window.
Floats defaults(Container container, const char* architecture, std::string_view stated,
                bool thinking = true) {
  const SamplingSettings got =
      default_sampling(SettingsOnly(container, architecture, stated), thinking);
  return {got.temperature,    static_cast<float>(got.top_k),         got.top_p, got.min_p,
          got.repeat_penalty, static_cast<float>(got.penalty_window)};
}

TEST(DefaultSampling, ComesFromTheCheckpoint) {
  constexpr Container kFolder = Container::safetensors;
  EXPECT_THAT(defaults(kFolder, "qwen3", R"({"temperature": 0.6, "top_k": 20, "top_p": null})"),
              ElementsAre(0.6F, 20, 1, 0, 1, 64));
  EXPECT_THAT(defaults(kFolder, "minimax_m2", R"({"top_k": 9, "repetition_penalty": 1.5})"),
              ElementsAre(1, 9, 0.95F, 0, 1.5, kWholeContext));
  EXPECT_EQ(defaults(kFolder, "llama", R"({"do_sample": false, "temperature": 0.6})")[0], 0);
  EXPECT_THAT(defaults(Container::gguf, "llama",
                       R"({"general.sampling.temp": 0.5, "general.sampling.min_p": 0.25,
                           "general.sampling.penalty_repeat": 2,
                           "general.sampling.penalty_last_n": 8})"),
              ElementsAre(0.5, 0, 1, 0.25, 2, 8));
  EXPECT_THAT([] { defaults(Container::safetensors, "llama", R"({"top_p": 95})"); },
              ThrowsMessage<ModelError>(HasSubstr("generation_config.json: 'top_p' is 95")));
}

TEST(DefaultSampling, FallsBackOnTheVendorsAdviceAndIgnoresConfigJson) {
  constexpr Container kFolder = Container::safetensors;
  EXPECT_THAT(defaults(kFolder, "kimi_k2", R"({"eos_token_id": 1})"),
              ElementsAre(1, 0, 0.95F, 0, 1, 64));
  EXPECT_THAT(defaults(Container::gguf, "deepseek2", "{}", false),
              ElementsAre(0.6F, 0, 0.95F, 0, 1, 64));
  EXPECT_THAT(defaults(Container::gguf, "minimax-m2", "{}"), ElementsAre(1, 40, 0.95F, 0, 1, 64));
  EXPECT_THAT(defaults(kFolder, "llama", ""), ElementsAre(0.8F, 40, 0.95F, 0.05F, 1, 64));
}

}  // namespace
}  // namespace synod
