// AVX2, whose 8-bit multiplier gives 16-bit sums.

#ifdef __x86_64__
#include <immintrin.h>

#include "backends/cpu/integer/prelude.h"

// clang-format off
HWY_PUSH_ATTRIBUTES("avx2,fma,f16c")
#include "backends/cpu/sets/ymm-inl.h"
// clang-format on

namespace synod::cpu {
namespace {

constexpr Multiplier kMultiplier = Multiplier::pairs;

// Stays in 16 bits for as many steps as cannot overflow. Codes above 128 rely on `lanes_for_bytes`.
template <int kLargest, int kCount>
SYNOD_INLINE Ints dot(Ints sum, const Ints* codes, const Ints* x) {
  constexpr int kRun = std::clamp(128 / kLargest, 1, kCount);
  static_assert(kCount % kRun == 0);
#pragma GCC unroll 8
  for (int first = 0; first < kCount; first += kRun) {
    Words words = {};
#pragma GCC unroll 8
    for (int s = first; s < first + kRun; ++s) {
      words += as<Words>(_mm256_maddubs_epi16(as<__m256i>(codes[s]), as<__m256i>(x[s])));
      asm("" : "+x"(words));  // keeps the compiler from regrouping the additions, which spills
    }
    sum += as<Ints>(_mm256_madd_epi16(as<__m256i>(words), _mm256_set1_epi16(1)));
    asm("" : "+x"(sum));
  }
  return sum;
}

}  // namespace
}  // namespace synod::cpu

// clang-format off
#include "backends/cpu/integer/inputs-inl.h"
#include "backends/cpu/integer/weights-inl.h"
#include "backends/cpu/integer/products-inl.h"
HWY_POP_ATTRIBUTES
// clang-format on

synod::cpu::IntegerKernels synod::cpu::sets::avx2() { return kIntegerKernels; }
#endif
