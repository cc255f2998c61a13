// CUDA's attention at the real models' sizes: the time of one layer's, and its share of the card's
// measured limits. Few rows go round more caches than the card's own can hold.

#include <algorithm>
#include <chrono>
#include <functional>
#include <numeric>
#include <random>

#include "backends/cuda/cuda_backend.h"
#include "ops/cache_format.h"
#include "ops/ops.h"
#include "quant/random_matrix.h"

namespace synod {
namespace {

constexpr int kLongest = 65536 + 4096;
constexpr int kLayers = 4;

struct Model {
  const char* name;
  KvShape shape;
  int64_t heads;
};

class Bench {
 public:
  Bench() : card_(cuda::kKind.open(0)), ops_(*card_), limits_(card_->measure_limits()) {
    fmt::print("{}: reads {:.0f} GB/s; {:.0f} T multiply-adds a second\n", card_->describe(),
               limits_.bytes_per_second / 1e9, limits_.f32_multiply_adds_per_second / 1e12);
    std::vector<float> some(1 << 20);
    std::ranges::generate(some, [this] { return std::normal_distribution<float>()(random_); });
    const size_t bytes = size_t{1} << 31;
    inputs_ = card_->allocate(bytes);
    out_ = card_->allocate(bytes / 2);
    card_->upload(inputs_, std::as_bytes(std::span(some)));
    for (size_t done = 4 * some.size(); done < bytes; done *= 2) {
      card_->copy(inputs_ + done, inputs_, done);
    }
    weights_ = {per_head(512, 128, 64), per_head(128, 512, 64)};
    few_weights_ = {per_head(512, 128, 8), per_head(128, 512, 8)};
  }

  // Fills its caches.
  void choose(const Model& model) {
    fmt::print("{}, {} cache\n", model.name, cache_type_name(model.shape.key_type));
    model_ = model;
    for (KvPages& cache : caches_) {
      if (cache.address) card_->release(cache.address);
      cache = card_->allocate_pages(model.shape, kLongest / kPageRows);
    }
    ops_.begin_step();
    const std::vector<Stretch> stretches(kLongest / 1024, {1024, 0});
    const RowMap rows = place(stretches);
    for (const KvPages& cache : caches_) attend(cache, rows, 8);
  }

  void measure(int rows, int depth) {
    ops_.begin_step();
    const Stretch stretch = {rows, depth};
    const RowMap map = place({&stretch, 1});
    const int layers = rows <= 16 ? 8 * kLayers : 1;
    const auto step = [&] {
      for (int i = 0; i < layers; ++i) attend(caches_[i % kLayers], map, model_.heads);
    };
    const double time = seconds(step) / layers;
    // As few as either form of latent attention needs for the scores and the results.
    const int each = !model_.shape.latent ? 256 : rows < 512 ? 1088 : 320;
    const double products = 1.0 * each * model_.heads * rows * (depth + rows / 2.0);
    fmt::print(
        "  {:5} rows at {:5} {:9.1f} us {:4.0f}% of memory {:4.0f}% of arithmetic\n", rows, depth,
        time * 1e6,
        100.0 * cache_token_bytes(model_.shape) * (depth + rows) / time / limits_.bytes_per_second,
        100 * products / time / limits_.f32_multiply_adds_per_second);
    std::fflush(stdout);
  }

  void tower(int rows) {
    constexpr int64_t kCols = int64_t{16} * 72;
    ops_.begin_step();
    std::vector<int32_t> runs(size_t{2} * rows);
    for (int r = 0; r < rows; ++r) runs[2 * r + 1] = rows;
    const Tensor x = {inputs_, rows, 3 * kCols, 3 * kCols};
    const op::PackedAttention op = {{out_, rows, kCols, kCols},
                                    x.col_range(0, kCols),
                                    x.col_range(kCols, kCols),
                                    x.col_range(2 * kCols, kCols),
                                    {ops_.input(runs).address, rows, 2, 2},
                                    72,
                                    0.12F};
    const double time = seconds([&] { card_->enqueue(op); });
    fmt::print("vision tower, {} patches {:9.1f} us {:4.0f}% of arithmetic\n", rows, time * 1e6,
               200.0 * kCols * rows * rows / time / limits_.f32_multiply_adds_per_second);
  }

 private:
  Weight per_head(int64_t rows, int64_t cols, int64_t count) {
    std::vector<std::byte> memory(quant::random_matrix_bytes(quant::kQ8_0, rows, cols));
    return card_->load(
        std::vector(count, quant::random_matrix(quant::kQ8_0, rows, cols, 1, memory.data())));
  }

  RowMap place(std::span<const Stretch> stretches) {
    std::vector<int32_t> positions;
    std::vector<int32_t> tables;
    std::vector<int32_t> pages(kLongest / kPageRows);
    std::iota(pages.begin(), pages.end(), 0);
    for (const Stretch& stretch : stretches) {
      tables.insert(tables.end(), stretch.rows, static_cast<int32_t>(tables.size() / kPageRows));
      for (int r = 0; r < stretch.rows; ++r) positions.push_back(stretch.position + r);
    }
    return {ops_.input(positions), ops_.input(tables), ops_.input(pages), stretches};
  }

  void attend(const KvPages& cache, const RowMap& map, int64_t heads) {
    const int64_t rows = map.positions.rows;
    const bool latent = cache.shape.latent;
    const int64_t q_cols = heads * (latent ? 192 : 128);
    const int64_t cols = q_cols + cache.shape.numbers();
    const Tensor x = {inputs_, rows, cols, cols};
    const Tensor out = {out_, rows, heads * 128, heads * 128};
    if (!latent) {
      return card_->enqueue(op::Attention{out, x.col_range(0, q_cols), x.col_range(q_cols, 1024),
                                          x.col_range(q_cols + 1024, 1024), cache, map, 0.09F});
    }
    card_->enqueue(op::LatentAttention{out, x.col_range(0, q_cols), x.col_range(q_cols, 576),
                                       heads < 64 ? few_weights_ : weights_, cache, map, 0.07F});
  }

  // The best of a few samples. The first ones record the step.
  double seconds(const std::function<void()>& step) {
    const std::unique_ptr<Event> event = card_->make_event();
    std::chrono::duration<double> best = std::chrono::hours(1);
    for (int sample = 0, steps = 1; sample < (best.count() > 0.01 ? 2 : 5); ++sample) {
      const auto start = std::chrono::steady_clock::now();
      for (int i = 0; i < steps; ++i) {
        step();
        card_->signal(*event);
      }
      event->wait();
      best = std::min<decltype(best)>(best, (std::chrono::steady_clock::now() - start) / steps);
      steps = std::clamp(static_cast<int>(2e-3 / best.count()), 1, 16);
    }
    return best.count();
  }

  std::unique_ptr<Accelerator> card_;
  Ops ops_;
  DeviceLimits limits_;
  std::mt19937 random_;
  Address inputs_ = 0;
  Address out_ = 0;
  Model model_ = {};
  KvPages caches_[kLayers];
  LatentWeights weights_;
  LatentWeights few_weights_;  // for filling the caches
};

}  // namespace
}  // namespace synod

int main() try {
  using namespace synod;
  cuda::kKind.list();
  Bench bench;
  for (Model model :
       {Model{"MiniMax-M2", {8, 128, 128}, 48}, Model{"Kimi-K2.5", {1, 576, 512, true}, 64}}) {
    for (const CacheType type : {CacheType::f16, CacheType::q8_0, CacheType::q4_0}) {
      model.shape.key_type = model.shape.value_type = type;
      bench.choose(model);
      for (const int depth : {100, 4096, 65536}) bench.measure(1, depth);
      bench.measure(5, 65536);
      bench.measure(4096, 0);
      if (type != CacheType::f16) continue;
      for (const int rows : {64, 128, 256, 512}) {
        for (const int depth : {0, 65536}) bench.measure(rows, depth);
      }
      bench.measure(32768, 0);
    }
  }
  for (const int patches : {1024, 16384}) bench.tower(patches);
} catch (const std::exception& error) {
  fmt::print(stderr, "{}\n", error.what());
  return 1;
}
