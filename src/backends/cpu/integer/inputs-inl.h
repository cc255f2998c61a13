// Activations in 8 bits, laid out so that each lane of a vector belongs to one group of 32.

namespace synod::cpu {
namespace {

// Where the multiplier allows it, a nibble is moved to the top of its byte. Then 4- and 8-bit
// weights have the same bias, and can share their activations.
inline constexpr int kNibbleShift = kMultiplier == Multiplier::pairs ? 0 : 4;
inline constexpr InputKind kForBytes =
    kMultiplier == Multiplier::pairs ? InputKind::lanes_for_bytes : InputKind::lanes;

struct LaneBlock {
  Ints values[kSteps];  // columns 4 * step to 4 * step + 3 of each group
  Floats scales;
  // Cancels what makes the codes of Q4_0, Q8_0 and INT4 unsigned. A dot product starts from it, and
  // after pairs it is a float, already scaled: either way it takes no instruction of its own.
  Ints bias;
  Floats sums[2];  // of the rounded activations: all 32, and the first 16
};
static_assert(sizeof(LaneBlock) == size_t{kLanes} * IntegerKernels::kLaneBytes);

SYNOD_INLINE FloatQuad larger_magnitude(FloatQuad top, FloatQuad x) {
  // As integers, so that a NaN wins: damaged weights must not yield plausible text.
  const IntQuad a = as<IntQuad>(top);
  const IntQuad b = as<IntQuad>(x) & 0x7FFFFFFF;
  return as<FloatQuad>(a > b ? a : b);
}

SYNOD_INLINE int32_t sum_of(IntQuad x) {
  x += shuffle<opposite<2>>(x, x);
  return (x + shuffle<opposite<1>>(x, x))[0];
}

constexpr int low_bytes(int i) { return i % 4 * 4; }

// AVX2 adds two adjacent u8 x i8 products in 16 bits, and saturates. With weights up to 255 that
// is exact only while the two activations sum to at most 128. So for 8-bit weights the scale covers
// each pair's sum as well as each value: about a quarter coarser on Gaussian data, hardly coarser
// where one value stands out, and it saves the kernels a quarter of their instructions.
template <InputKind kKind>
SYNOD_INLINE void round_group(const float* x, LaneBlock& block, int lane) {
  FloatQuad in[kSteps];
  FloatQuad top = {};
#pragma GCC unroll 8
  for (int s = 0; s < kSteps; ++s) {
    in[s] = load<FloatQuad>(x + 4 * s);
    if constexpr (kKind == InputKind::split_lanes) {
      const auto first = load<FloatQuad>(x + s % 4 * 8);
      const auto second = load<FloatQuad>(x + s % 4 * 8 + 4);
      in[s] =
          s < 4 ? shuffle<alternate<1, 0>>(first, second) : shuffle<alternate<1, 1>>(first, second);
    }
    top = larger_magnitude(top, in[s]);
    if constexpr (kKind == InputKind::lanes_for_bytes) {
      top = larger_magnitude(top, in[s] + shuffle<opposite<1>>(in[s], in[s]));
    }
  }
  top = larger_magnitude(top, shuffle<opposite<2>>(top, top));
  const float largest = larger_magnitude(top, shuffle<opposite<1>>(top, top))[0];
  const float inverse = largest > 1e-30F ? 127 / largest : 0;

  // Adding this leaves the nearest integer in a float's low bits.
  constexpr float kRounder = 0x1.8p23F;
  IntQuad halves[2] = {};
#pragma GCC unroll 8
  for (int s = 0; s < kSteps; ++s) {
    const auto bytes = as<ByteQuad>(in[s] * inverse + kRounder);
    block.values[s][lane] = as<IntQuad>(shuffle<low_bytes>(bytes, bytes))[0];
    halves[s / 4] += as<IntQuad>(bytes) << 24 >> 24;
  }
  const int32_t sum = sum_of(halves[0] + halves[1]);
  const float scale = largest / 127;
  block.scales[lane] = scale;
  const int32_t bias = -sum * (kKind == InputKind::lanes_for_bytes ? 128 : 8 << kNibbleShift);
  block.bias[lane] = kMultiplier == Multiplier::pairs
                         ? std::bit_cast<int32_t>(scale * static_cast<float>(bias))
                         : bias;
  block.sums[0][lane] = scale * static_cast<float>(sum);
  block.sums[1][lane] = scale * static_cast<float>(sum_of(halves[0]));
}

template <InputKind kKind>
void round_as(const float* x, int64_t col, int64_t count, std::byte* row) {
  for (int64_t done = 0; done < count; done += kGroup) {
    const uint64_t group = static_cast<uint64_t>(col + done) / kGroup;
    round_group<kKind>(x + done, reinterpret_cast<LaneBlock*>(row)[group / kLanes],
                       static_cast<int>(group % kLanes));
  }
}

inline void round_inputs(InputKind kind, const float* x, int64_t col, int64_t count,
                         std::byte* row) {
  if (kind == InputKind::split_lanes) return round_as<InputKind::split_lanes>(x, col, count, row);
  if (kind == InputKind::lanes) return round_as<InputKind::lanes>(x, col, count, row);
  round_as<kForBytes>(x, col, count, row);
}

}  // namespace
}  // namespace synod::cpu
