// Attention over rounded caches and in the expanded form, against the reference.

#include <gtest/gtest.h>

#include <bit>
#include <numbers>

#include "backends/cpu/attention/expanded.h"
#include "backends/cpu/cpu_backend.h"
#include "backends/cpu/kernels.h"
#include "ops/cache_format.h"
#include "ops/ops.h"
#include "ops/reference.h"
#include "support/random_weights.h"

namespace synod {
namespace {

constexpr CacheType kTypes[] = {CacheType::f16, CacheType::q8_0, CacheType::q4_0};
// Of the arithmetic alone: the reference is given the numbers that the cache holds.
constexpr double kError = 5e-4;
// Expanding rounds four operands of a score to 16 bits, not two.
constexpr double kExpandedError = kError * std::numbers::sqrt2;

std::vector<float> rounded(CacheType type, std::span<const float> x) {
  std::vector<std::byte> row(cache_row_bytes(type, static_cast<int>(x.size())));
  encode_cache_row(type, x, row.data());
  std::vector<float> y(x.size());
  decode_cache_row(type, row.data(), y);
  return y;
}

// Every kernel that this processor runs.
std::vector<cpu::InstructionSet> sets_by_kernel() {
  std::vector<cpu::InstructionSet> sets;
  std::string_view last;
  for (const char* name : {"AVX-512", "AVX2", "SSE4", "NEON", "baseline"}) {
    const std::string_view kernel = cpu::attention_kernel(name).name;
    if (!kernel.starts_with(name) || kernel == last) continue;
    last = kernel;
    sets.push_back(cpu::instruction_sets().back());
    sets.back().name = name;
  }
  return sets;
}

struct Rows {
  int history;
  int fresh;
};

// Sequences on interleaved pages, whose fresh rows make one step.
struct Case {
  Case(const KvShape& kv, int heads, std::vector<Rows> sequences, int nope = 32, int value = 24)
      : shape(kv),
        runs(std::move(sequences)),
        q_width(int64_t{heads} * (kv.latent ? nope + kv.key_dim - kv.value_dim : kv.key_dim)) {
    int64_t rows = 0;
    for (const Rows& run : runs) rows += run.history + run.fresh;
    q = random.values(rows * q_width);
    k = random.values(rows * kv.heads * kv.key_dim);
    v = random.values(rows * kv.heads * kv.value_dim);
    for (int head = 0; head < heads; ++head) {
      keys.push_back(random.matrix(quant::kBF16, kv.value_dim, nope));
      values.push_back(random.matrix(quant::kF32, value, kv.value_dim));
    }
  }

  std::vector<float> run_on(Backend& backend, int64_t* cols) const {
    constexpr int kPages = 8;
    const auto count = static_cast<int>(runs.size());
    Ops ops(backend);
    const KvPages cache = backend.allocate_pages(shape, int64_t{kPages} * count);
    std::vector<int32_t> pages;
    for (int i = 0; i < kPages * count; ++i) pages.push_back(i % kPages * count + i / kPages);
    Tensor out;
    int64_t done = 0;
    for (const bool fresh : {false, true}) {
      std::vector<int32_t> positions;
      std::vector<int32_t> tables;
      for (int s = 0; s < count; ++s) {
        for (int r = 0; r < (fresh ? runs[s].fresh : runs[s].history); ++r) {
          positions.push_back(fresh ? runs[s].history + r : r);
          tables.push_back(s * kPages);
        }
      }
      if (positions.empty()) continue;
      const auto rows_of = [&](const std::vector<float>& all, int64_t width) {
        return ops.input(all, width).row_range(done, std::ssize(positions));
      };
      const RowMap rows = {ops.input(positions), ops.input(tables), ops.input(pages)};
      const Tensor queries = rows_of(q, q_width);
      const Tensor cached = rows_of(k, int64_t{shape.heads} * shape.key_dim);
      out = shape.latent
                ? ops.latent_attention(queries, cached, {backend.load(keys), backend.load(values)},
                                       cache, rows, scale)
                : ops.attention(queries, cached, rows_of(v, int64_t{shape.heads} * shape.value_dim),
                                cache, rows, scale);
      done += std::ssize(positions);
    }
    std::vector<float> result(out.rows * out.cols);
    ops.read(out, result);
    *cols = out.cols;
    return result;
  }

  void check(int threads = 3, double error = kError) {
    int64_t cols = 0;
    ThreadPool pool(threads);
    std::vector<std::vector<float>> results;
    const auto sets = sets_by_kernel();
    for (const auto& isa : sets) results.push_back(run_on(*cpu::open_with(pool, isa), &cols));

    const auto round_rows = [](std::vector<float>& all, CacheType type, size_t dim) {
      for (size_t at = 0; at < all.size(); at += dim) {
        std::ranges::copy(rounded(type, {&all[at], dim}), &all[at]);
      }
    };
    round_rows(k, shape.key_type, shape.key_dim);
    round_rows(v, shape.value_type, shape.value_dim);
    ReferenceBackend reference;
    const std::vector<float> want = run_on(reference, &cols);
    for (size_t i = 0; i < sets.size(); ++i) {
      EXPECT_LE(testing::worst_row_error(results[i], want, cols), error)
          << sets[i].name << ", " << cache_type_name(shape.key_type) << " and "
          << cache_type_name(shape.value_type) << ", keys of " << shape.key_dim;
    }
  }

  testing::RandomWeights random;
  KvShape shape;
  std::vector<Rows> runs;
  int64_t q_width;
  float scale = 0.2F;
  std::vector<float> q, k, v;
  std::vector<quant::Matrix> keys, values;
};

TEST(CacheFormat, RotatesByHadamardsMatrix) {
  const std::vector<float> x = testing::RandomWeights().values(64);
  std::vector<float> y = x;
  rotate_cache_blocks(y);
  for (unsigned i = 0; i < 64; ++i) {
    double sum = 0;
    for (unsigned j = 0; j < 32; ++j) {
      sum += (std::popcount(i & j) % 2 == 0 ? 1.0 : -1.0) * x[i / 32 * 32 + j];
    }
    EXPECT_NEAR(y[i], sum / std::sqrt(32.0), 1e-5);
  }
}

TEST(CacheFormat, HasItsSizesAndErrors) {
  EXPECT_EQ(cache_token_bytes({1, 576, 512, true, CacheType::q4_0}), 324);
  EXPECT_EQ(cache_token_bytes({8, 128, 128, false, CacheType::q8_0, CacheType::f16}), 3136);
  std::vector<float> x = testing::RandomWeights().values(4096);
  // A step of s errs by s / √12, and the largest of 32 Gaussian values is about 2.35.
  EXPECT_NEAR(testing::worst_row_error(rounded(CacheType::q8_0, x), x, 4096), 0.0054, 0.0004);
  EXPECT_NEAR(testing::worst_row_error(rounded(CacheType::q4_0, x), x, 4096), 0.085, 0.006);
  for (const CacheType type : kTypes) {
    std::vector<float> zeros(40);
    EXPECT_EQ(rounded(type, zeros), zeros);
    zeros[35] = NAN;
    EXPECT_TRUE(std::isnan(rounded(type, zeros)[35])) << cache_type_name(type);
  }
}

TEST(CpuCache, MatchesGroupedInEachPairOfTypes) {
  for (const CacheType keys : kTypes) {
    for (const CacheType values : kTypes) {
      Case({2, 64, 32, false, keys, values}, 4, {{131, 1}, {3, 2}, {60, 41}}).check();
    }
    Case({1, 40, 48, false, keys, keys}, 3, {{80, 1}, {0, 27}}).check();
  }
}

TEST(CpuCache, MatchesLatentAbsorbedAndExpandedInOneStep) {
  for (const CacheType type : kTypes) {
    Case({1, 160, 128, true, type}, 3, {{70, 1}, {9, 150}, {5, 3}, {0, 135}, {1, 6}})
        .check(3, kExpandedError);
    Case({1, 46, 40, true, type}, 17, {{63, 2}}).check();
  }
  Case({1, 144, 128, true}, 2, {{0, 300}}, 20, 33)
      .check(4, kExpandedError);  // more threads than heads
}

TEST(CpuCache, ExpandsOnlyPrompts) {
  const auto expands = [](int history, int fresh, int threads) {
    std::vector<int32_t> positions(fresh, history + fresh - 1);
    ThreadPool pool(threads);
    return cpu::ExpandedAttention(pool, {}).is_cheaper(
        {.out = {0, fresh, 8192},
         .q = {0, fresh, 12288},
         .weights = {.keys = {.count = 64, .cols = 128}},
         .cache = {.shape = {1, 576, 512, true}},
         .rows = {{reinterpret_cast<Address>(positions.data()), fresh, 1, 1}}});
  };
  EXPECT_FALSE(expands(0, 1, 2));
  EXPECT_FALSE(expands(200'000, 160, 2));
  EXPECT_TRUE(expands(200'000, 180, 2));
  EXPECT_TRUE(expands(0, 512, 2));
  // The shapes of the test above.
  ThreadPool pool(3);
  const int32_t last = 134;
  EXPECT_TRUE(cpu::ExpandedAttention(pool, {}).is_cheaper(
      {.out = {0, 135, 72},
       .q = {0, 135, 192},
       .weights = {.keys = {.count = 3, .cols = 32}},
       .cache = {.shape = {1, 160, 128, true}},
       .rows = {{reinterpret_cast<Address>(&last), 135, 1, 0}}}));
}

// Sums of 16-bit words are largest when all rows are alike.
TEST(CpuCache, DoesNotOverflowOnEqualRows) {
  for (const float value : {0.01F, -900.0F}) {
    Case equal({1, 128, 128}, 16, {{127, 1}});
    for (auto* all : {&equal.q, &equal.k, &equal.v}) std::ranges::fill(*all, value);
    // The last key is the worst for every query, and its value must not count.
    std::fill(equal.k.end() - 128, equal.k.end(), -value);
    std::fill(equal.v.end() - 128, equal.v.end(), 3 * value);
    equal.check(1);
  }
}

TEST(CpuCache, KeepsSmallNumbersBesideLargeOnes) {
  Case uneven({1, 128, 128}, 16, {{100, 3}});
  for (size_t at = 0; at < uneven.k.size(); at += 128) uneven.k[at] += 200;
  for (int d = 0; d < 128; ++d) uneven.v[d] *= 1e-3F;
  uneven.check(3, 0.01);  // a step of those keys is 200 / 32,767
}

TEST(CpuCache, PassesNanOn) {
  ThreadPool pool(2);
  for (const int heads : {1, 16}) {
    for (const auto part : {&Case::k, &Case::v}) {
      Case broken({1, 32, 32}, heads, {{70, 1}});
      (broken.*part)[100] = NAN;
      int64_t cols = 0;
      EXPECT_TRUE(std::isnan(broken.run_on(*cpu::open(pool), &cols)[4])) << heads;
    }
  }
}

}  // namespace
}  // namespace synod
