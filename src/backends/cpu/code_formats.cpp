#include "backends/cpu/code_formats.h"

#include <cstring>

#include "quant/octet_formats.h"

namespace synod::cpu {
namespace {

template <class F>
void unpack(const quant::Matrix& w, int64_t row, int64_t col, int cols, Codes& out) {
  constexpr int kGroup = F::kLayout.group;
  const auto* blocks = reinterpret_cast<const uint8_t*>(w.row(row));
  const auto* scales = reinterpret_cast<const uint8_t*>(w.row_scales(row));
  for (int at = 0; at < cols; at += 8) {
    const quant::Octet octet = F::octet(blocks, scales, static_cast<int>(col) + at);
    const uint32_t codes[2] = {octet.codes[0] ^ 0x80808080, octet.codes[1] ^ 0x80808080};
    std::memcpy(out.codes + at, codes, sizeof(codes));
    if (at % kGroup != 0) continue;
    out.scales[at / kGroup] = octet.scale * w.factor;
    out.offsets[at / kGroup] = octet.offset - 128 * out.scales[at / kGroup];
  }
}

template <class F>
constexpr CodeFormat kCodes = {unpack<F>, F::kLayout.group, 255};

}  // namespace

const CodeFormat* portable_codes(const quant::Format& format) {
  if (&format == &quant::kQ4_0 || &format == &quant::kQ8_0 || &format == &quant::kInt4) {
    return nullptr;
  }
  const CodeFormat* found = nullptr;
  quant::visit_format(quant::OctetFormats{}, format, [&]<class F>(F) { found = &kCodes<F>; });
  return found;
}

}  // namespace synod::cpu
