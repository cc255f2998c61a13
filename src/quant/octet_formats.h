// The list of formats that decode to octets, and each one's `Format`.
#pragma once

#include <type_traits>

#include "quant/block32.h"
#include "quant/format.h"
#include "quant/fp4.h"
#include "quant/i_quants.h"
#include "quant/int4.h"
#include "quant/iqk.h"
#include "quant/k_quants.h"
#include "quant/trellis.h"

namespace synod::quant {

template <class... F>
struct FormatList {};

using OctetFormats =
    FormatList<Q4_0, Q8_0, Int4, Q4_1, Q5_0, Q5_1, Q2_K, Q3_K, Q4_K, Q5_K, Q6_K, IQ1_S, IQ1_M,
               IQ2_XXS, IQ2_XS, IQ2_S, IQ3_XXS, IQ3_S, IQ4_NL, IQ4_XS, MXFP4, NVFP4, NVFP4Planar,
               IQ2_K, IQ3_K, IQ4_K, IQ5_K, IQ6_K, IQ2_KS, IQ3_KS, IQ4_KS, IQ5_KS, IQ4_KSS, IQ2_KL,
               IQ1_KT, IQ2_KT, IQ3_KT, IQ4_KT>;

// In the list's order.
std::span<const Format* const> octet_formats();

template <class F, class... All>
constexpr int index_in(FormatList<All...>) {
  int index = 0;
  return ((std::is_same_v<F, All> || (++index, false)) || ...) ? index : -1;
}

template <class F>
const Format& format_of() {
  constexpr int kIndex = index_in<F>(OctetFormats{});
  static_assert(kIndex >= 0);
  return *octet_formats()[kIndex];
}

// Calls visit(F{}) if `format` is an F of the list, and says whether it is.
template <class... F, class Visit>
bool visit_format(FormatList<F...>, const Format& format, Visit&& visit) {
  return ((&format == &format_of<F>() && (visit(F{}), true)) || ...);
}

}  // namespace synod::quant
