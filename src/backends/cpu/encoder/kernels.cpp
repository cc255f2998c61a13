// Compiles the encoders' kernels once for each instruction set.

#define HWY_DISABLED_TARGETS \
  (~(HWY_AVX3 | HWY_AVX2 | HWY_SSE4 | HWY_NEON | HWY_EMU128 | HWY_SCALAR))
#define HWY_TARGET_INCLUDE "backends/cpu/encoder/kernels.cpp"

#include "backends/cpu/encoder/kernels.h"

#include <cmath>
#include <limits>
#include <numbers>

#include "backends/cpu/sets/vector_name.h"

// clang-format off
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
#include "backends/cpu/encoder/rows-inl.h"
#include "backends/cpu/encoder/attention-inl.h"
// clang-format on
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace synod::cpu {

std::span<const EncoderKernels> encoder_kernel_sets() {
  static const std::vector<EncoderKernels> sets = [] {
    [[maybe_unused]] const int64_t supported = hwy::SupportedTargets();
    std::vector<EncoderKernels> found;
#if HWY_TARGETS & HWY_AVX3
    if (supported & HWY_AVX3) found.push_back(encoder::N_AVX3::kernels("AVX-512"));
#endif
#if HWY_TARGETS & HWY_AVX2
    if (supported & HWY_AVX2) found.push_back(encoder::N_AVX2::kernels("AVX2"));
#endif
#if HWY_TARGETS & HWY_SSE4
    if (supported & HWY_SSE4) found.push_back(encoder::N_SSE4::kernels("SSE4"));
#endif
#if HWY_TARGETS & HWY_NEON
    if (supported & HWY_NEON) found.push_back(encoder::N_NEON::kernels("NEON"));
#endif
    found.push_back(encoder::HWY_STATIC_DISPATCH(kernels)("baseline"));
    return found;
  }();
  return sets;
}

const EncoderKernels& encoder_kernels(const InstructionSet& isa) {
  const auto sets = encoder_kernel_sets();
  const auto same = std::ranges::find(sets, vector_name(isa.name), &EncoderKernels::name);
  return same == sets.end() ? sets.back() : *same;
}

}  // namespace synod::cpu
#endif
