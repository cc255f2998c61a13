// Compiles attention once for each instruction set.

#define HWY_WANT_AVX3_DL
#define HWY_DISABLED_TARGETS \
  (~(HWY_AVX3_DL | HWY_AVX3 | HWY_AVX2 | HWY_SSE4 | HWY_NEON | HWY_EMU128 | HWY_SCALAR))
#define HWY_TARGET_INCLUDE "backends/cpu/attention/kernels.cpp"

#include "backends/cpu/attention/kernels.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "backends/cpu/parts.h"
#include "backends/cpu/sets/vector_name.h"
#include "base/bits.h"
#include "quant/half.h"

// clang-format off
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
#include "backends/cpu/attention/rows-inl.h"
#include "backends/cpu/attention/few-inl.h"
#include "backends/cpu/attention/words-inl.h"
#include "backends/cpu/attention/many-inl.h"
// clang-format on
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace synod::cpu {

AttentionKernel attention_kernel([[maybe_unused]] std::string_view instruction_set) {
  using namespace attention;
  [[maybe_unused]] const auto allows = [&](int64_t target, std::string_view family) {
    return (hwy::SupportedTargets() & target) != 0 && vector_name(instruction_set) == family;
  };
#if HWY_TARGETS & HWY_AVX3_DL
  if (allows(HWY_AVX3_DL, "AVX-512")) return {"AVX-512 VNNI", N_AVX3_DL::attend};
#endif
#if HWY_TARGETS & HWY_AVX3
  if (allows(HWY_AVX3, "AVX-512")) return {"AVX-512", N_AVX3::attend};
#endif
#if HWY_TARGETS & HWY_AVX2
  if (allows(HWY_AVX2, "AVX2")) return {"AVX2", N_AVX2::attend};
#endif
#if HWY_TARGETS & HWY_SSE4
  if (allows(HWY_SSE4, "SSE4")) return {"SSE4", N_SSE4::attend};
#endif
#if HWY_TARGETS & HWY_NEON
  if (allows(HWY_NEON, "NEON")) return {"NEON", N_NEON::attend};
#endif
  return {"baseline", HWY_STATIC_DISPATCH(attend)};
}

}  // namespace synod::cpu
#endif
