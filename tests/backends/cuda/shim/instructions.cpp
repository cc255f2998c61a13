// The instructions, as the PTX manual defines them.

#include "backends/cuda/instructions.cuh"

#include <array>
#include <cstdlib>
#include <vector>

#include "quant/half.h"

namespace synod {
namespace {

using shim::kLanes;

struct Exchange {
  uint64_t value;
  uint64_t key;  // a lane, or a value to look for
  uint64_t result;
};

struct Product {
  float* c;
  const uint32_t* a;
  std::array<uint32_t, 2> b;
};

struct MatrixLoad {
  uint32_t* to;
  const uint16_t* row;
};

template <class T>
T& operand(void* const* operands, int lane) {
  if (!operands[lane]) shim::fail("an instruction needs a lane that takes no part");
  return *static_cast<T*>(operands[lane]);
}

const std::vector<float> kHalves = [] {
  std::vector<float> values(1 << 16);
  for (size_t bits = 0; bits < values.size(); ++bits) values[bits] = quant::f16_to_float(bits);
  return values;
}();

// A card whose tensor cores lose a term, for testing that it is found out.
const int kTerms = std::getenv("EMULATED_GPU_FAULT") ? 15 : 16;

float from_f16(uint16_t bits) { return kHalves[bits]; }

template <float (*widen)(uint16_t)>
void multiply(void* const* operands) {
  using Row = float __attribute__((vector_size(16)));
  float a[16][16];
  Row b[16][2];
  for (int lane = 0; lane < kLanes; ++lane) {
    const Product& product = operand<Product>(operands, lane);
    const int g = lane / 4;
    for (int half = 0; half < 2; ++half) {
      const int k = lane % 4 * 2 + half;
      for (int i = 0; i < 4; ++i)
        a[g + i % 2 * 8][k + i / 2 * 8] = widen(product.a[i] >> 16 * half);
      for (int i = 0; i < 2; ++i) b[k + i * 8][g / 4][g % 4] = widen(product.b[i] >> 16 * half);
    }
  }
  for (int row = 0; row < 16; ++row) {
    Row sums[2] = {};
    for (int k = 0; k < kTerms; ++k) {
      sums[0] += a[row][k] * b[k][0];
      sums[1] += a[row][k] * b[k][1];
    }
    for (int col = 0; col < 8; ++col) {
      operand<Product>(operands, row % 8 * 4 + col / 2).c[row / 8 * 2 + col % 2] +=
          sums[col / 4][col % 4];
    }
  }
}

template <bool kTransposed>
void load(void* const* operands) {
  for (int lane = 0; lane < kLanes; ++lane) {
    const int g = lane / 4;
    const int t = lane % 4 * 2;
    for (int i = 0; i < 4; ++i) {
      const auto at = [&](int row, int col) -> uint32_t {
        return operand<MatrixLoad>(operands, 8 * i + row).row[col];
      };
      operand<MatrixLoad>(operands, lane).to[i] =
          kTransposed ? at(t, g) | at(t + 1, g) << 16 : at(g, t) | at(g, t + 1) << 16;
    }
  }
}

// Rounding to odd first keeps the second rounding from differing from a single one.
float fused_to_odd(float a, float b, float c) {
  const double exact = double{a} * b + c;
  const auto near = static_cast<float>(exact);
  if (near == exact || !std::isfinite(near)) return near;
  return std::bit_cast<float>((std::bit_cast<uint32_t>(near) - (fabs(near) > fabs(exact))) | 1);
}

template <float (*widen)(uint16_t), uint16_t (*narrow)(float)>
uint32_t fused_pair(uint32_t a, uint32_t b, uint32_t c) {
  const auto half = [&](int shift) -> uint32_t {
    return narrow(fused_to_odd(widen(a >> shift), widen(b >> shift), widen(c >> shift)));
  };
  return half(0) | half(16) << 16;
}

}  // namespace

uint64_t shim::shuffle(uint32_t mask, uint64_t value, int source) {
  Exchange mine = {value, static_cast<uint64_t>(source), 0};
  meet(
      mask,
      [](void* const* operands) {
        for (int i = 0; i < kLanes; ++i) {
          if (auto* to = static_cast<Exchange*>(operands[i])) {
            // A lane that takes no part gives an undefined value.
            to->result = operands[to->key] ? operand<Exchange>(operands, to->key).value : ~0ULL;
          }
        }
      },
      &mine);
  return mine.result;
}

uint32_t shim::lanes_with(uint32_t mask, uint64_t value, uint64_t wanted) {
  Exchange mine = {value, wanted, 0};
  meet(
      mask,
      [](void* const* operands) {
        const Exchange* last = nullptr;
        for (int i = 0; i < kLanes; ++i) {
          auto* to = static_cast<Exchange*>(operands[i]);
          if (!to) continue;
          if (last && last->key == to->key) {
            to->result = last->result;
            continue;
          }
          for (int j = 0; j < kLanes; ++j) {
            if (operands[j] && operand<Exchange>(operands, j).value == to->key)
              to->result |= 1U << j;
          }
          last = to;
        }
      },
      &mine);
  return mine.result;
}

namespace cuda {

void mma_bf16(float (&c)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1) {
  Product mine = {c, a, {b0, b1}};
  shim::meet(~0U, multiply<quant::bf16_to_float>, &mine);
}

void mma_f16(float (&c)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1) {
  Product mine = {c, a, {b0, b1}};
  shim::meet(~0U, multiply<from_f16>, &mine);
}

void load_matrices(uint32_t (&to)[4], const void* row) {
  shim::check_shared(row);
  MatrixLoad mine = {to, static_cast<const uint16_t*>(row)};
  shim::meet(~0U, load<false>, &mine);
}

void load_matrices_transposed(uint32_t (&to)[4], const void* row) {
  shim::check_shared(row);
  MatrixLoad mine = {to, static_cast<const uint16_t*>(row)};
  shim::meet(~0U, load<true>, &mine);
}

uint32_t permute_bytes(uint32_t low, uint32_t high, uint32_t selector) {
  const uint64_t bytes = uint64_t{high} << 32 | low;
  uint32_t result = 0;
  for (int i = 0; i < 4; ++i, selector >>= 4) {
    const uint32_t byte = bytes >> 8 * (selector & 7) & 0xFF;
    result |= (selector & 8 ? (byte >> 7) * 0xFF : byte) << 8 * i;
  }
  return result;
}

uint32_t pack_bf16(float low, float high) {
  return quant::float_to_bf16(low) | uint32_t{quant::float_to_bf16(high)} << 16;
}

uint32_t pack_f16(float low, float high) {
  return quant::float_to_f16(low) | uint32_t{quant::float_to_f16(high)} << 16;
}

float widen_f16(uint16_t bits) { return from_f16(bits); }

uint32_t fma_bf16(uint32_t a, uint32_t b, uint32_t c) {
  return fused_pair<quant::bf16_to_float, quant::float_to_bf16>(a, b, c);
}

uint32_t fma_f16(uint32_t a, uint32_t b, uint32_t c) {
  return fused_pair<from_f16, quant::float_to_f16>(a, b, c);
}

}  // namespace cuda
}  // namespace synod
