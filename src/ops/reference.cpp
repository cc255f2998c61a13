#include "ops/reference.h"

#include <algorithm>
#include <cmath>

namespace synod {
namespace reference {
namespace {

using Vector = std::vector<float>;

// Four running sums only so that the additions overlap.
float dot(const float* a, const float* b, int64_t count) {
  double sums[4] = {};
  int64_t i = 0;
  for (; i + 4 <= count; i += 4) {
    for (int j = 0; j < 4; ++j) sums[j] += double{a[i + j]} * b[i + j];
  }
  for (; i < count; ++i) sums[0] += double{a[i]} * b[i];
  return static_cast<float>(sums[0] + sums[1] + sums[2] + sums[3]);
}

Vector multiply(const quant::Matrix& matrix, const float* x) {
  Vector weights(matrix.cols);
  Vector y(matrix.rows);
  for (int64_t n = 0; n < matrix.rows; ++n) {
    matrix.decode_row(n, weights.data());
    y[n] = dot(weights.data(), x, matrix.cols);
  }
  return y;
}

void add_gated(float* out, const float* x, const GatedWeights& weights, int index, float scale) {
  Vector inner = multiply(host::matrices(weights.gate)[index], x);
  const Vector up = multiply(host::matrices(weights.up)[index], x);
  for (size_t i = 0; i < inner.size(); ++i) inner[i] = inner[i] / (1 + std::exp(-inner[i])) * up[i];
  const Vector y = multiply(host::matrices(weights.down)[index], inner.data());
  for (size_t i = 0; i < y.size(); ++i) out[i] += scale * y[i];
}

// What is cached for one position of row r's sequence: all its keys, then all its values.
float* cached(const KvPages& cache, const RowMap& rows, int64_t r, int64_t position) {
  const int64_t page = host::page_table(rows, r)[position / kPageRows];
  const int64_t slot = page * kPageRows + position % kPageRows;
  return reinterpret_cast<float*>(cache.address) + slot * cache.shape.numbers();
}

Vector attend(const float* query, const KvPages& cache, const RowMap& rows, int64_t r, int64_t head,
              float scale) {
  const KvShape& shape = cache.shape;
  const int64_t key_at = head * shape.key_dim;
  const int64_t value_at =
      shape.latent ? key_at : int64_t{shape.heads} * shape.key_dim + head * shape.value_dim;
  std::vector<double> scores(host::position(rows, r) + 1);
  for (int64_t p = 0; p < std::ssize(scores); ++p) {
    scores[p] = scale * dot(query, cached(cache, rows, r, p) + key_at, shape.key_dim);
  }
  const double top = *std::max_element(scores.begin(), scores.end());
  double total = 0;
  for (double& score : scores) total += score = std::exp(score - top);
  std::vector<double> out(shape.value_dim);
  for (int64_t p = 0; p < std::ssize(scores); ++p) {
    const float* value = cached(cache, rows, r, p) + value_at;
    const double share = scores[p] / total;
    for (int d = 0; d < shape.value_dim; ++d) out[d] += share * value[d];
  }
  return {out.begin(), out.end()};
}

void run_row(const op::RmsNorm& op, int64_t r) {
  const int64_t width = op.weight.cols;
  for (int64_t first = 0; first < op.x.cols; first += width) {
    const float* x = host::row(op.x, r) + first;
    const float scale = 1 / std::sqrt(dot(x, x, width) / static_cast<float>(width) + op.eps);
    for (int64_t i = 0; i < width; ++i) {
      host::row(op.out, r)[first + i] = x[i] * scale * host::row(op.weight, 0)[i];
    }
  }
}

void run_row(const op::Linear& op, int64_t r) {
  float* out = host::row(op.out, r);
  for (const quant::Matrix& matrix : host::matrices(op.weight)) {
    for (const float y : multiply(matrix, host::row(op.x, r))) {
      *out = op.add ? *out + y : y;
      ++out;
    }
  }
}

void run_row(const op::FeedForward& op, int64_t r) {
  add_gated(host::row(op.out, r), host::row(op.x, r), op.weights, 0, 1);
}

void run_row(const op::Experts& op, int64_t r) {
  for (int64_t k = 0; k < op.routes.experts.cols; ++k) {
    add_gated(host::row(op.out, r), host::row(op.x, r), op.weights,
              host::row(op.routes.experts, r)[k], host::row(op.routes.weights, r)[k]);
  }
}

void run_row(const op::Attention& op, int64_t r) {
  const KvShape& shape = op.cache.shape;
  float* slot = cached(op.cache, op.rows, r, host::position(op.rows, r));
  std::copy_n(host::row(op.k, r), op.k.cols, slot);
  std::copy_n(host::row(op.v, r), op.v.cols, slot + op.k.cols);
  const int64_t group = op.q.cols / op.k.cols;
  for (int64_t head = 0; head < group * shape.heads; ++head) {
    const float* query = host::row(op.q, r) + head * shape.key_dim;
    const Vector out = attend(query, op.cache, op.rows, r, head / group, op.scale);
    std::copy(out.begin(), out.end(), host::row(op.out, r) + head * shape.value_dim);
  }
}

void run_row(const op::LatentAttention& op, int64_t r) {
  std::copy_n(host::row(op.latent, r), op.latent.cols,
              cached(op.cache, op.rows, r, host::position(op.rows, r)));
  const int64_t heads = op.weights.keys.count;
  const int64_t head_dim = op.q.cols / heads;
  float* out = host::row(op.out, r);
  for (int64_t head = 0; head < heads; ++head) {
    const float* q = host::row(op.q, r) + head * head_dim;
    Vector query = multiply(host::matrices(op.weights.keys)[head], q);
    query.insert(query.end(), q + op.weights.keys.cols, q + head_dim);
    const Vector mixed = attend(query.data(), op.cache, op.rows, r, 0, op.scale);
    const Vector value = multiply(host::matrices(op.weights.values)[head], mixed.data());
    out = std::copy(value.begin(), value.end(), out);
  }
}

using reference::run_row;

template <class Op>
void run(const Op& op) {
  for (int64_t r = 0; r < op.out.rows; ++r) run_row(op, r);
}

void run(const op::Rope& op) {
  for (int64_t r = 0; r < op.x.rows; ++r) run_row(op, r);
}

void run(const op::Route& op) {
  Vector scratch(3 * op.logits.cols);
  for (int64_t r = 0; r < op.logits.rows; ++r) run_row(op, r, scratch.data());
}

}  // namespace
}  // namespace reference

KvPages ReferenceBackend::allocate_pages(const KvShape& shape, int64_t pages) {
  const size_t page_bytes = kPageRows * shape.numbers() * sizeof(float);
  return {allocate(pages * page_bytes), shape, page_bytes};
}

void ReferenceBackend::enqueue(const Operation& operation) {
  std::visit([](const auto& op) { reference::run(op); }, operation);
}

}  // namespace synod
