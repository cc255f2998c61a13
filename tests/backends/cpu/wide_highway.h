// What the floating-point kernels use of Highway, in plain C++ with AVX-512's 16 lanes. Highway's
// own emulation stops at four, and QEMU has no AVX-512. Read this in place of Highway's headers.
#pragma once

#include <bit>
#include <cmath>
#include <cstdint>
#include <cstring>

#include "quant/half.h"

// x86's paths, as for SSE4: those are the ones without assembly.
#define HWY_ARCH_X86 1
#define HWY_ARCH_ARM_A64 0
#define HWY_AVX3_DL 1
#define HWY_AVX3 2
#define HWY_AVX2 3
#define HWY_SSE4 4
#define HWY_NEON 5
#define HWY_TARGET HWY_SSE4
#define HWY_NAMESPACE wide
#define HWY_ATTR
#define HWY_INLINE inline
#define HWY_NOINLINE

// NOLINTBEGIN(readability-identifier-naming, bugprone-reserved-identifier): others' names
namespace hwy {

struct float16_t {
  uint16_t bits;
};

namespace wide {

inline constexpr int kModelLanes = 16;

template <class T, int kCount = kModelLanes>
struct Tag {
  using Lane = T;
  static constexpr int kSize = kCount;
};

template <class T, int kCount>
struct Register {
  T lane[kCount];
};

template <class T, int kCount = kModelLanes>
struct Vector {
  T operator[](int i) const { return raw.lane[i]; }
  Register<T, kCount> raw;
};

template <class T, int kMost>
using CappedTag = Tag<T, kMost>;
template <class T, class D>
using Rebind = Tag<T, D::kSize>;
template <class D>
using RebindToSigned = Rebind<int32_t, D>;
template <class T, class D>
using Repartition = Tag<T, D::kSize * sizeof(typename D::Lane) / sizeof(T)>;
template <class D>
using Vec = Vector<typename D::Lane, D::kSize>;

using Reals = Vector<float>;
using Whole = Vector<int32_t>;
using Mask = Vector<bool>;

// A function that returns `expression` for each lane i. A macro, because tests are not optimized.
#define SYNOD_EACH_LANE(Result, declaration, expression)                \
  inline Result declaration {                                           \
    Result out = {};                                                    \
    for (int i = 0; i < kModelLanes; ++i) out.raw.lane[i] = expression; \
    return out;                                                         \
  }

SYNOD_EACH_LANE(Reals, operator+(Reals a, Reals b), a[i] + b[i])
SYNOD_EACH_LANE(Reals, operator-(Reals a, Reals b), a[i] - b[i])
SYNOD_EACH_LANE(Reals, operator*(Reals a, Reals b), a[i] * b[i])
SYNOD_EACH_LANE(Reals, operator/(Reals a, Reals b), a[i] / b[i])
SYNOD_EACH_LANE(Reals, MulAdd(Reals a, Reals b, Reals c), std::fma(a[i], b[i], c[i]))
SYNOD_EACH_LANE(Reals, Max(Reals a, Reals b), a[i] > b[i] ? a[i] : b[i])
SYNOD_EACH_LANE(Reals, Abs(Reals a), std::abs(a[i]))
SYNOD_EACH_LANE(Reals, Neg(Reals a), -a[i])
SYNOD_EACH_LANE(Reals, Sqrt(Reals a), std::sqrt(a[i]))
SYNOD_EACH_LANE(Reals, Exp(Tag<float>, Reals a), std::exp(a[i]))
SYNOD_EACH_LANE(Reals, Or(Reals a, Reals b),
                std::bit_cast<float>(std::bit_cast<int32_t>(a[i]) | std::bit_cast<int32_t>(b[i])))
SYNOD_EACH_LANE(Reals, Set(Tag<float>, float x), x)
SYNOD_EACH_LANE(Reals, ConvertTo(Tag<float>, Whole a), static_cast<float>(a[i]))
SYNOD_EACH_LANE(Reals, PromoteTo(Tag<float>, Vector<float16_t> a),
                synod::quant::f16_to_float(a[i].bits))
SYNOD_EACH_LANE(Reals, IfThenElse(Mask m, Reals a, Reals b), m[i] ? a[i] : b[i])
SYNOD_EACH_LANE(Reals, IfThenZeroElse(Mask m, Reals b), m[i] ? 0 : b[i])
SYNOD_EACH_LANE(Mask, Lt(Reals a, Reals b), a[i] < b[i])
SYNOD_EACH_LANE(Mask, IsNaN(Reals a), std::isnan(a[i]))
SYNOD_EACH_LANE(Whole, operator+(Whole a, Whole b), static_cast<int32_t>(int64_t{a[i]} + b[i]))
SYNOD_EACH_LANE(Whole, And(Whole a, Whole b), a[i] & b[i])
SYNOD_EACH_LANE(Whole, Set(Tag<int32_t>, int32_t x), x)
SYNOD_EACH_LANE(Whole, Zero(Tag<int32_t>), 0)
template <class Byte>
SYNOD_EACH_LANE(Whole, PromoteTo(Tag<int32_t>, Vector<Byte> a), int32_t{a[i]})
template <int kBits>
SYNOD_EACH_LANE(Whole, ShiftLeft(Whole a), a[i] << kBits)
template <int kBits>
SYNOD_EACH_LANE(Whole, ShiftRight(Whole a), a[i] >> kBits)
#undef SYNOD_EACH_LANE

template <class D>
constexpr int MaxLanes(D) {
  return D::kSize;
}

template <class D>
Vec<D> LoadU(D, const typename D::Lane* from) {
  Vec<D> out = {};
  std::memcpy(&out, from, sizeof(out));
  return out;
}

template <class D>
void StoreU(Vec<D> x, D, typename D::Lane* to) {
  std::memcpy(to, &x, sizeof(x));
}

template <class D, class From>
Vec<D> BitCast(D, From x) {
  return std::bit_cast<Vec<D>>(x);
}

template <class T, int kCount>
Vector<T, kCount> OddEven(Vector<T, kCount> odd, Vector<T, kCount> even) {
  for (int i = 0; i < kCount; i += 2) odd.raw.lane[i] = even[i];
  return odd;
}

inline float GetLane(Reals x) { return x[0]; }

inline Reals SumOfLanes(Tag<float> tag, Reals x) {
  float sum = 0;
  for (const float lane : x.raw.lane) sum += lane;
  return Set(tag, sum);
}

inline Reals MaxOfLanes(Tag<float> tag, Reals x) {
  float most = x[0];
  for (const float lane : x.raw.lane) most = most > lane ? most : lane;
  return Set(tag, most);
}

inline bool AllFalse(Tag<float>, Mask mask) {
  bool any = false;
  for (const bool lane : mask.raw.lane) any |= lane;
  return !any;
}

// The 16-bit product. Its sums wrap around, as the processor's do.
using Words = Register<int32_t, kModelLanes>;

inline Words _mm_castps_si128(Register<float, kModelLanes> x) { return std::bit_cast<Words>(x); }
inline Words _mm_add_epi32(Words a, Words b) { return (Whole{a} + Whole{b}).raw; }

inline Words _mm_madd_epi16(Words a, Words b) {
  for (int i = 0; i < kModelLanes; ++i) {
    const int64_t low = int64_t{static_cast<int16_t>(a.lane[i])} * static_cast<int16_t>(b.lane[i]);
    a.lane[i] = static_cast<int32_t>(low + int64_t{a.lane[i] >> 16} * (b.lane[i] >> 16));
  }
  return a;
}

}  // namespace wide
}  // namespace hwy
// NOLINTEND(readability-identifier-naming, bugprone-reserved-identifier)
