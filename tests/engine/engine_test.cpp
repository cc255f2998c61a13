// Sequences, batches and the cache. What the logits should be is tested end to end, against
// transformers; here a sequence that ran alone is the oracle.

#include "engine/engine.h"

#include <gmock/gmock.h>

#include <atomic>
#include <cstdlib>

#include "backends/cpu/cpu_backend.h"
#include "base/json.h"
#include "experts/experts.h"
#include "formats/checkpoint.h"
#include "support/random_weights.h"

#include <nlohmann/json.hpp>

namespace {

std::atomic<int64_t> heap_allocations = 0;

}  // namespace

#ifndef __SANITIZE_ADDRESS__
void* operator new(size_t bytes) {
  ++heap_allocations;
  if (void* memory = std::malloc(bytes)) return memory;
  throw std::bad_alloc();
}
void operator delete(void* memory) noexcept { std::free(memory); }
void operator delete(void* memory, size_t) noexcept { std::free(memory); }
#endif

namespace synod {
namespace {

using ::testing::HasSubstr;
using ::testing::ThrowsMessage;

constexpr int64_t kVocabulary = 50;

// A two-layer Qwen3-MoE in memory.
class TinyCheckpoint : public Checkpoint {
 public:
  TinyCheckpoint() {
    add("model.embed_tokens", {kVocabulary, 32});
    add("model.norm", {32});
    add("lm_head", {kVocabulary, 32});
    for (const std::string layer : {"model.layers.0.", "model.layers.1."}) {
      for (const char* norm : {"input_layernorm", "post_attention_layernorm"})
        add(layer + norm, {32});
      for (const char* norm : {"self_attn.q_norm", "self_attn.k_norm"}) add(layer + norm, {16});
      for (const char* part : {"q", "k", "v", "o"})
        add(layer + "self_attn." + part + "_proj", {32, 32});
      add(layer + "mlp.gate", {3, 32});
      for (const char* expert : {"0", "1", "2"}) {
        for (const char* part : {".gate_proj", ".up_proj", ".down_proj"}) {
          add(layer + "mlp.experts." + expert + part, {32, 32});
        }
      }
    }
  }

  Container container() const override { return Container::safetensors; }
  const std::string& location() const override { return settings_.origin(); }
  std::string architecture() const override { return "qwen3_moe"; }
  const Settings& metadata() const override { return settings_; }
  const Settings& settings() const override { return settings_; }
  std::span<const StoredTensor> tensors() const override { return tensors_; }
  std::optional<std::filesystem::path> side_file(std::string_view) const override { return {}; }
  Totals totals() const override { return {}; }

  const StoredTensor* find(std::string_view name) const override {
    const auto found = std::ranges::find(tensors_, name, &StoredTensor::name);
    return found == tensors_.end() ? nullptr : &*found;
  }

 private:
  void add(const std::string& name, const std::vector<int64_t>& shape) {
    tensors_.push_back(
        {.name = name + ".weight",
         .shape = shape,
         .matrix = random_.matrix(quant::kF32, shape.size() > 1 ? shape[0] : 1, shape.back())});
  }

  Settings settings_{parse_json(R"({"num_hidden_layers": 2, "hidden_size": 32, "rms_norm_eps": 1e-6,
      "num_attention_heads": 2, "max_position_embeddings": 100000, "num_experts": 3,
      "num_experts_per_tok": 2, "moe_intermediate_size": 32})",
                                "tiny"),
                     "tiny"};
  testing::RandomWeights random_;
  std::vector<StoredTensor> tensors_;
};

Engine open(const EngineOptions& options) { return {std::make_shared<TinyCheckpoint>(), options}; }

std::vector<Token> tokens(int count, int seed) {
  std::mt19937 random(seed);
  std::vector<Token> result(count);
  for (Token& token : result) token = static_cast<Token>(random() % kVocabulary);
  return result;
}

// The logits of every row.
std::vector<float> run(Engine& engine, SequenceId sequence, std::span<const Token> rows) {
  const Logits logits = engine.step({{{sequence, rows, static_cast<int>(rows.size())}}});
  engine.commit(sequence, std::ssize(rows));
  return {logits.values.begin(), logits.values.end()};
}

std::vector<float> alone(std::span<const Token> rows, int64_t last) {
  Engine engine = open({.device = "reference"});
  const std::vector<float> all = run(engine, engine.open_sequence(), rows);
  return {all.end() - last * kVocabulary, all.end()};
}

class OnDevice : public ::testing::TestWithParam<const char*> {
 protected:
  // The reference and its deferring twin give the same bits; the CPU's cache is F16.
  static void expect_same(std::span<const float> got, std::span<const float> want) {
    EXPECT_LE(testing::worst_row_error(got, want, kVocabulary),
              std::string_view(GetParam()).starts_with("cpu") ? 2e-3 : 0);
  }
};

INSTANTIATE_TEST_SUITE_P(Engine, OnDevice, ::testing::Values("reference", "deferred", "cpu"));

TEST_P(OnDevice, SequencesInOneStepDoNotMix) {
  Engine engine = open({.device = GetParam()});
  const std::vector<Token> a = tokens(140, 1), b = tokens(70, 2), c = tokens(9, 3);
  const SequenceId first = engine.open_sequence(), second = engine.open_sequence();
  EXPECT_EQ(
      engine.step({{{first, std::span(a).first(60)}, {second, std::span(b).first(69)}}}).rows(), 0);
  engine.commit(first, 60);
  engine.commit(second, 69);

  const Logits logits = engine.step({{{second, std::span(b).last(1), 1},
                                      {engine.open_sequence(), c, 0},
                                      {first, std::span(a).last(80), 3}}});
  ASSERT_EQ(logits.rows(), 4);
  expect_same(logits.row(0), alone(b, 1));
  expect_same(logits.values.subspan(kVocabulary), alone(a, 3));
}

TEST_P(OnDevice, RowsThatWereNotCommittedLeaveNoTrace) {
  Engine engine = open({.device = GetParam()});
  const std::vector<Token> kept = tokens(80, 1);
  std::vector<Token> draft = tokens(130, 2);
  std::copy_n(kept.begin(), 62, draft.begin());
  const SequenceId sequence = engine.open_sequence();
  engine.step({{{sequence, draft}}});
  engine.commit(sequence, 70);
  engine.truncate(sequence, 62);
  engine.step({{{sequence, draft}}});
  EXPECT_EQ(engine.length(sequence), 62);
  expect_same(run(engine, sequence, std::span(kept).subspan(62)), alone(kept, 18));
}

TEST(Engine, AFullContextIsAnErrorThatChangesNothing) {
  Engine engine = open({.device = "reference", .context = 128});
  const std::vector<Token> text = tokens(129, 1);
  const SequenceId first = engine.open_sequence(), second = engine.open_sequence();
  run(engine, first, std::span(text).first(100));
  EXPECT_THAT([&] { run(engine, first, std::span(text).last(29)); },
              ThrowsMessage<Error>(HasSubstr("129 tokens do not fit in the context of 128")));
  EXPECT_THAT([&] { run(engine, second, std::span(text).first(1)); },
              ThrowsMessage<Error>(HasSubstr("is full")));
  EXPECT_THAT([&] { run(engine, first, std::vector<Token>{kVocabulary}); },
              ThrowsMessage<Error>(HasSubstr("Token 50 is not in the model's vocabulary")));
  EXPECT_EQ(run(engine, first, std::span(text).subspan(100, 28)),
            alone(std::span(text).first(128), 28));

  engine.close_sequence(first);
  EXPECT_EQ(run(engine, second, std::span(text).last(128)), alone(std::span(text).last(128), 128));
}

TEST(Engine, ADecodeStepAllocatesNothing) {
  Engine engine = open({.device = "cpu"});
  if (heap_allocations == 0) GTEST_SKIP() << "A sanitizer has the allocator.";
  const SequenceId sequence = engine.open_sequence();
  const std::vector<Token> prompt = tokens(20, 1);
  run(engine, sequence, prompt);
  run(engine, sequence, std::span(prompt).first(1));
  const int64_t before = heap_allocations;
  for (const Token& token : prompt) {
    engine.step({{{sequence, {&token, 1}, 1}}});
    engine.commit(sequence, 1);
  }
  EXPECT_EQ(heap_allocations, before);
}

TEST(Plan, CountsWhatATokenReadsAndFitsTheContextToMemory) {
  constexpr uint64_t kAttention = 4096, kRouter = 96, kExpert = 3072, kHead = kVocabulary * 32;
  const TinyCheckpoint checkpoint;
  Plan plan = make_plan(checkpoint, {});
  EXPECT_EQ(plan.active_weights, 2 * (kAttention + kRouter + 2 * kExpert) + kHead);
  EXPECT_EQ(plan.prompt_weights, 2 * kAttention + kRouter + 2 * kExpert);
  EXPECT_EQ(plan.bytes_per_token, 4 * plan.active_weights);
  EXPECT_EQ(plan.expert_bytes, kExpert * 2 * 3 * 4);
  EXPECT_EQ(plan.cache_bytes_per_token, 2 * 64 * 2);
  EXPECT_EQ(plan.context, 100000);

  const uint64_t fixed = plan.dense_bytes + plan.expert_bytes + plan.workspace_bytes;
  plan = make_plan(checkpoint, {.ram = fixed + 9000 * plan.cache_bytes_per_token});
  EXPECT_EQ(plan.context, 8192);
  EXPECT_TRUE(plan.fits);
  EXPECT_FALSE(make_plan(checkpoint, {.ram = fixed / 2}).fits);
}

TEST(Experts, SharesOfTheInnerWidthAddUp) {
  testing::RandomWeights random;
  ThreadPool pool(2);
  for (const quant::Format* format : quant::all_formats()) {
    ExpertMatrices whole;
    for (int e = 0; e < 3; ++e) {
      whole.gate.push_back(random.matrix(*format, 416, 64));
      whole.up.push_back(random.matrix(*format, 416, 64));
      whole.down.push_back(random.matrix(*format, 64, 416));
    }
    for (const int64_t rows : {1, 12}) {
      const std::vector<float> x = random.values(rows * 64), logits = random.values(rows * 3);
      const auto sum_of = [&](const std::vector<ExpertMatrices>& shares) {
        const auto backend = cpu::open(pool);
        Ops ops(*backend);
        std::vector<float> sum(x.size());
        const Tensor residual = ops.input(sum, 64);
        for (const ExpertMatrices& share : shares) {
          const auto experts = place_experts_locally(*backend, share);
          experts->begin(ops, ops.input(x, 64), ops.route(ops.input(logits, 3), {.top_k = 2}));
          experts->finish(ops, residual);
        }
        ops.read(residual, sum);
        return sum;
      };
      EXPECT_LE(
          testing::worst_row_error(sum_of({whole.inner_range(0, 128), whole.inner_range(128, 288)}),
                                   sum_of({whole}), 64),
          1e-5)
          << format->name;
    }
  }
}

}  // namespace
}  // namespace synod
