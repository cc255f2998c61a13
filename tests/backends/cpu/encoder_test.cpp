// The encoders' operations on each instruction set, against the reference.

#include <gtest/gtest.h>

#include <functional>
#include <numbers>

#include "backends/cpu/cpu_backend.h"
#include "backends/cpu/encoder/kernels.h"
#include "ops/ops.h"
#include "ops/reference.h"
#include "support/random_weights.h"

namespace synod {
namespace {

void expect_like_reference(const std::function<Tensor(Backend&, Ops&)>& program) {
  int64_t cols = 0;
  const auto result_on = [&](Backend& backend) {
    Ops ops(backend);
    const Tensor out = program(backend, ops);
    std::vector<float> values(out.rows * out.cols);
    ops.read(out, values);
    cols = out.cols;
    return values;
  };
  ReferenceBackend reference;
  const std::vector<float> want = result_on(reference);
  ThreadPool pool(3);
  for (const cpu::InstructionSet& isa : cpu::instruction_sets()) {
    const std::vector<float> got = result_on(*cpu::open_with(pool, isa));
    EXPECT_LE(testing::worst_row_error(got, want, cols), 2e-5) << isa.name;
  }
}

// The two differ by up to 5e-4, far more than either may err.
TEST(CpuEncoder, EachGeluIsWhatItsNameSays) {
  std::vector<float> inputs = {-1e30F, -100, 0, 100, 1e30F};
  for (int i = -800; i <= 800; ++i) inputs.push_back(static_cast<float>(i) / 100);
  for (const cpu::EncoderKernels& kernels : cpu::encoder_kernel_sets()) {
    std::vector<float> exact = inputs;
    std::vector<float> by_tanh = inputs;
    kernels.gelu(exact.data(), std::ssize(exact));
    kernels.gelu_tanh(by_tanh.data(), std::ssize(by_tanh));
    for (size_t i = 0; i < inputs.size(); ++i) {
      const double x = inputs[i];
      const double inner = std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x);
      const double error = 4e-7 * std::max(1.0, std::abs(x));
      ASSERT_NEAR(exact[i], x / 2 * (1 + std::erf(x / std::sqrt(2))), error) << kernels.name << x;
      ASSERT_NEAR(by_tanh[i], x / 2 * (1 + std::tanh(inner)), error) << kernels.name << x;
    }
  }
}

TEST(CpuEncoder, AttendsWithinEachRun) {
  testing::RandomWeights random;
  std::vector<int32_t> runs;
  for (const int32_t rows : {1, 205, 7, 96}) {
    const auto first = static_cast<int32_t>(runs.size() / 2);
    for (int r = 0; r < rows; ++r) runs.insert(runs.end(), {first, first + rows});
  }
  const int64_t rows = std::ssize(runs) / 2;
  for (const int dim : {72, 10}) {
    const int64_t kv = int64_t{2} * dim;  // two heads, each shared by two of the queries'
    const std::vector<float> values = random.values(rows * 4 * kv, 1.7F);
    expect_like_reference([&](Backend&, Ops& ops) {
      const Tensor all = ops.input(values, 4 * kv);
      const Tensor out = ops.input(std::vector<float>(rows * 2 * kv), 2 * kv);
      ops.packed_attention_into(out, all.col_range(0, 2 * kv), all.col_range(2 * kv, kv),
                                all.col_range(3 * kv, kv), ops.input(runs, 2), dim, 0.2F);
      return out;
    });
  }
}

TEST(CpuEncoder, NormalisesRowsFarFromZero) {
  testing::RandomWeights random;
  for (const int64_t cols : {5, 83, 1152}) {
    std::vector<float> x = random.values(3 * cols);
    for (float& value : x) value += 20;
    const std::vector<float> weight = random.values(cols);
    const std::vector<float> bias = random.values(cols);
    expect_like_reference([&](Backend&, Ops& ops) {
      return ops.layer_norm(ops.input(x, cols), {ops.constant(weight), ops.constant(bias), 0.1F});
    });
  }
}

// The real tower has widths of 588 and 4304, which fill no whole groups of 32.
TEST(CpuEncoder, ProjectsIntoChosenRows) {
  testing::RandomWeights random;
  const std::vector<int32_t> places = {9, 0, 4, 5, 6, 2, 11};
  for (const quant::Format* format : {&quant::kF16, &quant::kBF16, &quant::kF32}) {
    for (const int64_t cols : {44, 304}) {
      const std::vector w = {random.matrix(*format, 37, cols), random.matrix(*format, 6, cols)};
      const std::vector<float> x = random.values(std::ssize(places) * cols);
      const std::vector<float> bias = random.values(43);
      const std::vector<float> before = random.values(int64_t{12} * 43);
      for (const int64_t rows : {2, 7}) {
        expect_like_reference([&](Backend& backend, Ops& ops) {
          const Tensor out = ops.input(before, 43);
          ops.affine_into(out, ops.input(x, cols).row_range(0, rows),
                          {backend.load(w), ops.constant(bias)}, Activation::gelu,
                          ops.input(places).row_range(0, rows));
          return out;
        });
      }
    }
  }
}

TEST(CpuEncoder, MultipliesHundredsOfRows) {
  testing::RandomWeights random;
  for (const int64_t cols : {44, 304}) {
    const std::vector w = {random.matrix(quant::kF16, 101, cols)};
    const std::vector<float> x = random.values(265 * cols);
    const std::vector<float> bias = random.values(101);
    expect_like_reference([&](Backend& backend, Ops& ops) {
      return ops.affine(ops.input(x, cols), {backend.load(w), ops.constant(bias)});
    });
  }
}

}  // namespace
}  // namespace synod
