// Weights on a card.
#pragma once

#include <deque>
#include <vector>

#include "backends/cuda/queue.h"
#include "ops/expert_layout.h"

namespace synod::cuda {

// Which code turns a format into numbers.
enum class Decoder : int32_t { q4_0, q8_0, int4, fp8, bf16, elements, octets };

// Matrices of one shape and format, as a kernel finds them. Matrix i starts at `data` plus
// data_table[i], or at `data` itself where there is no table; its scales likewise.
struct Stack {
  // As `type`. Other formats have their place in quant::OctetFormats.
  static constexpr int kF32 = -1, kF16 = -2, kBF16 = -3, kFp8 = -4;

  // `shape` has the strides that the matrices have on the card.
  static Stack of(const quant::Matrix& shape);
  static Stack of(const ExpertLayout::Part& part, View<Address> places);

  const Address* data_table = nullptr;
  const Address* scale_table = nullptr;
  Address data = 0;
  Address scales = 0;
  int64_t factor = 0;  // unless zero, how far from a matrix's start its factor lies

  Decoder decoder = {};
  int type = 0;
  int rows = 0;
  int cols = 0;
  int block_weights = 0;
  int block_bytes = 0;
  int row_bytes = 0;
  int stride = 0;
  int scale_bytes = 0;
  int scale_row_bytes = 0;
  int scale_stride = 0;
  int scale_rows_log2 = 0;
  int scale_cols_log2 = 0;
  int scale_phase = 0;
};

// What lies behind a Weight's handle.
struct Loaded {
  std::vector<Stack> each;
  std::vector<Stack> runs;  // neighbours that can be read as one taller matrix, joined
  Stack all;                // through tables, if the matrices are alike

  bool alike() const { return all.data_table != nullptr; }
};

inline const Loaded& loaded(const Weight& weight) {
  return *static_cast<const Loaded*>(weight.handle);
}

class Weights {
 public:
  explicit Weights(Queue& queue) : queue_(queue) {}
  ~Weights();

  Weight load(std::span<const quant::Matrix> matrices);

 private:
  void copy_rows(Address to, int64_t to_stride, const void* from, int64_t from_stride,
                 int64_t bytes, int64_t rows);

  Queue& queue_;
  std::deque<Loaded> loaded_;
  std::vector<void*> blocks_;
};

}  // namespace synod::cuda
