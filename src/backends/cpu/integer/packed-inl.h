// What the kernels share that multiply several inputs in one instruction, and so must rearrange
// them.

namespace synod::cpu {
namespace {

// This thread's rearranged activations. Its next product often has the same.
struct Packed {
  // Returns whether `memory` has them already.
  bool holds(const Product& product, size_t bytes) {
    const bool same = product.stamp != 0 && product.stamp == stamp &&
                      std::ranges::equal(inputs, std::span(product.inputs, product.count));
    stamp = product.stamp;
    inputs.assign(product.inputs, product.inputs + product.count);
    memory.reserve<std::byte>(bytes);
    return same;
  }

  PageMemory memory;
  uint64_t stamp = 0;
  std::vector<const std::byte*> inputs;
};

inline Packed& packed_inputs() {
  thread_local Packed packed;
  return packed;
}

// Past the last input, that one again.
inline const std::byte* input_of(const Product& product, int index) {
  return product.inputs[std::min(index, product.count - 1)];
}

// The rows after [first, first + count), to be fetched while those are multiplied.
inline Lookahead rows_after(const quant::Matrix& w, const quant::Matrix* next, int64_t first,
                            int64_t count) {
  const quant::Matrix* from = first + count < w.rows ? &w : next;
  if (!from || from->stride > 2 * from->format->row_bytes(from->cols)) return {};
  const int64_t row = first + count < w.rows ? first + count : 0;
  return Lookahead::of(from->row(row), std::min(count, from->rows - row) * from->stride);
}

}  // namespace
}  // namespace synod::cpu
