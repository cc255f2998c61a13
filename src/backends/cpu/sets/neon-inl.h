// What the Arm sets share.

namespace synod::cpu {
namespace {
inline constexpr int kLanes = 4;
inline constexpr int kRowsAtOnce = 2;
inline constexpr Multiplier kMultiplier = Multiplier::signed_dot;
}  // namespace
}  // namespace synod::cpu

#include "backends/cpu/integer/vectors-inl.h"

namespace synod::cpu {
namespace {

template <class At>
SYNOD_INLINE Ints load_quads(const At& at) {
  return load<Ints>(at(0));
}

SYNOD_INLINE Floats from_f16(Halves bits) {
  return as<Floats>(vcvt_f32_f16(as<float16x4_t>(bits)));
}

template <int kLargest, int kCount>
SYNOD_INLINE Ints dot(Ints sum, const Ints* codes, const Ints* x) {
  auto total = as<int32x4_t>(sum);
#pragma GCC unroll 8
  for (int s = 0; s < kCount; ++s) {
    total = vdotq_s32(total, as<int8x16_t>(codes[s]), as<int8x16_t>(x[s]));
  }
  return as<Ints>(total);
}

}  // namespace
}  // namespace synod::cpu
