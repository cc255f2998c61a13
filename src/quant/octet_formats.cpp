#include "quant/octet_formats.h"

#include <array>

#include "quant/encoders.h"

namespace synod::quant {
namespace {

template <class F>
void decode(const Matrix& matrix, int64_t index, float* out) {
  const auto* row = reinterpret_cast<const uint8_t*>(matrix.row(index));
  const auto* scales = reinterpret_cast<const uint8_t*>(matrix.row_scales(index));
  const float factor = F::kLayout.has_factor ? matrix.factor : 1;
  for (int col = 0; col < matrix.cols; col += 8) {
    const Octet octet = F::octet(row, scales, col);
    const auto codes = std::bit_cast<std::array<int8_t, 8>>(octet.codes);
    const float scale = octet.scale * factor;
    for (int i = 0; i < 8; ++i) {
      const float value = scale * static_cast<float>(codes[i]);
      out[col + i] = F::kLayout.has_offset ? value + octet.offset : value;
    }
  }
}

template <class F>
constexpr Format describe(decltype(Format::encode) encode = nullptr) {
  constexpr Layout kLayout = F::kLayout;
  return {.name = kLayout.name,
          .gguf_type = kLayout.gguf_type,
          .block_weights = F::kBlockWeights,
          .block_bytes = F::kBlockBytes,
          .scale_cols = kLayout.head_bytes > 0    ? Format::kWholeRow
                        : kLayout.plane_bytes > 0 ? kLayout.group
                                                  : 1,
          .scale_bytes = kLayout.head_bytes + kLayout.plane_bytes,
          .has_factor = kLayout.has_factor,
          .decode = decode<F>,
          .encode = encode};
}

template <class F>
constexpr Format kUnnamed = describe<F>();

template <class F>
constexpr const Format* address() {
  if constexpr (std::is_same_v<F, Q4_0>)
    return &kQ4_0;
  else if constexpr (std::is_same_v<F, Q8_0>)
    return &kQ8_0;
  else if constexpr (std::is_same_v<F, Int4>)
    return &kInt4;
  else
    return &kUnnamed<F>;
}

template <class... F>
constexpr auto with_floats(FormatList<F...>) {
  return std::array{&kF32, &kF16, &kBF16, &kFp8, address<F>()...};
}

constexpr auto kAll = with_floats(OctetFormats{});

}  // namespace

constinit const Format kQ4_0 = describe<Q4_0>();
constinit const Format kQ8_0 = describe<Q8_0>(encode_q8_0);
constinit const Format kInt4 = describe<Int4>();

std::span<const Format* const> all_formats() { return kAll; }

std::span<const Format* const> octet_formats() { return all_formats().subspan(4); }

}  // namespace synod::quant
