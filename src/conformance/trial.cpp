#include "conformance/trial.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <numeric>

#include "base/bits.h"
#include "ops/accelerator.h"
#include "quant/random_matrix.h"

namespace synod::conformance {
namespace {

// Floats before and after each tensor.
constexpr int64_t kMargin = 64;
// A NaN that no arithmetic gives.
constexpr uint32_t kUntouched = 0x7FC5A5A5;

// A tensor's numbers with their margins, and where they start on the device.
std::vector<float> untouched(Tensor x) {
  return std::vector<float>(2 * kMargin + x.rows * x.stride, std::bit_cast<float>(kUntouched));
}

Address start_of(Tensor x) { return x.address - kMargin * sizeof(float); }

}  // namespace

Trial::Trial(std::unique_ptr<Backend> backend, const Trial* judged)
    : backend_(std::move(backend)),
      is_reference_(judged != nullptr),
      on_accelerator_(judged ? judged->on_accelerator_
                             : dynamic_cast<Accelerator*>(backend_.get()) != nullptr) {}

// An accelerator may round both factors to BF16, which errs by 0.17% each and 0.24% together. A CPU
// may round groups of 32 activations to 8 bits, which errs by up to 0.7%. A row of few outputs can
// be twice as unlucky.
double Trial::product_error() const { return on_accelerator_ ? 0.005 : 0.015; }

std::vector<int32_t> Trial::shuffled(int64_t count) {
  std::vector<int32_t> order(count);
  std::iota(order.begin(), order.end(), 0);
  std::shuffle(order.begin(), order.end(), random_);
  return order;
}

std::vector<float> Trial::normal(int64_t count, float deviation) {
  std::normal_distribution<float> distribution(0, deviation);
  std::vector<float> values(count);
  for (float& value : values) value = distribution(random_);
  return values;
}

quant::Matrix Trial::matrix(const quant::Format& format, int64_t rows, int64_t cols) {
  // At an odd address, as in a file.
  auto& memory = weights_.emplace_back(1 + quant::random_matrix_bytes(format, rows, cols));
  return quant::random_matrix(format, rows, cols, random_(), &memory[1]);
}

Weight Trial::weight(const quant::Format& format, int64_t rows, int64_t cols, int64_t count) {
  std::vector<quant::Matrix> matrices(count);
  for (quant::Matrix& one : matrices) one = matrix(format, rows, cols);
  return backend_->load(matrices);
}

Tensor Trial::blank(int64_t rows, int64_t cols) {
  const bool ragged = spacing_ == Spacing::ragged;
  const int64_t stride = spacing_ == Spacing::packed ? cols : round_up(cols, 4) + (ragged ? 3 : 8);
  Tensor x = {0, rows, cols, stride};
  const std::vector<float> all = untouched(x);
  x.address = backend_->allocate((all.size() + 1) * sizeof(float)) +
              (kMargin + (ragged ? 1 : 0)) * sizeof(float);
  backend_->upload(start_of(x), std::as_bytes(std::span(all)));
  return x;
}

Tensor Trial::tensor(std::span<const float> values, int64_t cols) {
  const Tensor x = blank(std::ssize(values) / cols, cols);
  write(x, values);
  return x;
}

Tensor Trial::random(int64_t rows, int64_t cols, float deviation) {
  return tensor(normal(rows * cols, deviation), cols);
}

Indices Trial::indices(std::span<const int32_t> values, int64_t cols) {
  const Indices x = {backend_->allocate(values.size_bytes()), std::ssize(values) / cols, cols,
                     cols};
  write(x, values);
  return x;
}

void Trial::write(Tensor to, std::span<const float> values) {
  SYNOD_CHECK(std::ssize(values) == to.rows * to.cols);
  std::vector<float> all = untouched(to);
  for (int64_t r = 0; r < to.rows; ++r) {
    std::copy_n(&values[r * to.cols], to.cols, &all[kMargin + r * to.stride]);
  }
  backend_->upload(start_of(to), std::as_bytes(std::span(all)));
}

void Trial::write(Indices to, std::span<const int32_t> values) {
  SYNOD_CHECK(std::ssize(values) == to.rows * to.stride);
  backend_->upload(to.address, std::as_bytes(values));
}

void Trial::expect(Tensor x, double tolerance) {
  std::vector<float> all = untouched(x);
  backend_->download(std::as_writable_bytes(std::span(all)), start_of(x));
  Result& result = results_.emplace_back(Result{.cols = x.cols, .tolerance = tolerance});
  for (int64_t r = 0; r < x.rows; ++r) {
    const std::span row(&all[kMargin + r * x.stride], x.cols);
    result.values.insert(result.values.end(), row.begin(), row.end());
    std::ranges::fill(row, std::bit_cast<float>(kUntouched));
  }
  result.margins_intact = std::ranges::all_of(
      all, [](float value) { return std::bit_cast<uint32_t>(value) == kUntouched; });
}

void Trial::expect(Indices x) {
  std::vector<int32_t> values(x.rows * x.cols);
  backend_->download(std::as_writable_bytes(std::span(values)), x.address);
  results_.push_back({.values = {values.begin(), values.end()}, .cols = x.cols});
}

}  // namespace synod::conformance
