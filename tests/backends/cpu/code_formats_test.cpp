// The integer formats' kernels against their exact decoders.

#include "backends/cpu/code_formats.h"

#include <gtest/gtest.h>

#include <utility>

#include "backends/cpu/block_product.h"
#include "support/random_weights.h"

namespace synod::cpu {
namespace {

void expect_unpacks(const CodeFormat& codes, const quant::Matrix& w) {
  std::vector<float> want(w.cols);
  std::vector<float> got(w.cols);
  for (int64_t row = 0; row < w.rows; ++row) {
    w.decode_row(row, want.data());
    for (int64_t col = 0; col < w.cols; col += Codes::kMostCols) {
      const auto cols = static_cast<int>(std::min<int64_t>(Codes::kMostCols, w.cols - col));
      Codes out;
      codes.unpack(w, row, col, cols, out);
      ASSERT_LE(*std::max_element(out.codes, out.codes + cols), codes.largest_code);
      for (int c = 0; c < cols; ++c) {
        const int group = c / codes.scale_cols;
        got[col + c] =
            static_cast<float>(double{out.scales[group]} * out.codes[c] + out.offsets[group]);
      }
    }
    ASSERT_LE(testing::worst_row_error(got, want, w.cols), 1e-6);
  }
}

TEST(CodeFormats, UnpackToTheDecodersValues) {
  testing::RandomWeights random;
  for (const quant::Format* format : quant::all_formats()) {
    if (!portable_codes(*format)) continue;
    SCOPED_TRACE(format->name);
    const quant::Matrix whole = random.matrix(*format, 9, round_up(1120, format->block_weights));
    const quant::Matrix w = whole.col_range(256, whole.cols - 256);
    expect_unpacks(*portable_codes(*format), w);
    for (const InstructionSet& isa : instruction_sets()) {
      if (const CodeFormat* codes = isa.kernels_for(w, 8).codes) expect_unpacks(*codes, w);
    }
  }
}

// Whole numbers that rounding to 8 bits leaves alone: each group's largest is 127, and so is the
// largest sum of a pair.
std::vector<float> exact_inputs(testing::RandomWeights& random, int64_t count) {
  std::vector<float> x = random.values(count, 30);
  for (float& value : x) value = std::round(std::clamp(value, -63.0F, 63.0F));
  for (int64_t group = 0; group < count; group += 32) {
    const int64_t at = group + group / 32 * 7 % 32;
    x[at] = group % 64 == 0 ? 127 : -127;
    x[at ^ 1] = 0;
    for (int64_t c = group; c < group + 32; ++c) x[c] *= static_cast<float>(1 << group / 32 % 3);
  }
  return x;
}

void expect_products(const InstructionSet& isa, const quant::Matrix& w, std::span<const float> x) {
  const auto count = static_cast<int>(x.size() / w.cols);
  Inputs inputs(isa);
  inputs.reset(count, w.cols);
  inputs.prepare_for(w, count);
  std::vector<int32_t> rows;
  for (int i = 0; i < count; ++i) {
    inputs.set(i, 0, w.cols, &x[i * w.cols]);
    rows.push_back(i);
  }
  const auto sums = std::make_unique<Sums>();
  multiply_block(isa, w, inputs, rows, *sums);

  std::vector<float> weights(w.cols);
  for (int64_t row = 0; row < w.rows; ++row) {
    w.decode_row(row, weights.data());
    for (int i = 0; i < count; ++i) {
      double sum = 0;
      double size = 0;
      for (int64_t c = 0; c < w.cols; ++c) {
        const double product = double{weights[c]} * x[i * w.cols + c];
        sum += product;
        size += std::abs(product);
      }
      ASSERT_NEAR(sums->row(i)[row], sum, 1e-5 * size) << isa.name << ", " << count << " inputs";
    }
  }
}

TEST(CodeFormats, MultiplyExactly) {
  testing::RandomWeights random;
  for (const quant::Format* format : quant::all_formats()) {
    if (!portable_codes(*format)) continue;
    SCOPED_TRACE(format->name);
    for (const int64_t cols : {int64_t{768}, round_up(288, format->block_weights)}) {
      const quant::Matrix w = random.matrix(*format, 7, cols + 256).col_range(256, cols);
      for (const InstructionSet& isa : instruction_sets()) {
        for (const int count : {1, 3}) expect_products(isa, w, exact_inputs(random, count * cols));
      }
    }
  }
}

// Kernels add products in 16 bits for as long as the format's largest code allows.
TEST(CodeFormats, NoSumOverflows) {
  constexpr int64_t kCols = 256;
  testing::RandomWeights random;
  for (const quant::Format* format : quant::all_formats()) {
    if (!portable_codes(*format)) continue;
    SCOPED_TRACE(format->name);
    // Sets every bit that it can without making a scale huge.
    const quant::Matrix w = random.matrix(*format, 1, kCols);
    auto* bytes = const_cast<std::byte*>(w.data);
    std::vector<float> values(kCols);
    for (int64_t at = 0; at < format->row_bytes(kCols); ++at) {
      const std::byte before = std::exchange(bytes[at], std::byte{0xFF});
      w.decode_row(0, values.data());
      if (!std::ranges::all_of(values, [](float value) { return std::abs(value) < 100; })) {
        bytes[at] = before;
      }
    }
    for (const InstructionSet& isa : instruction_sets()) {
      for (const int count : {1, 2}) {
        const InputKind kind = isa.kernels_for(w, count).input;
        std::vector<float> x(count * kCols, -127);
        // In the range for 8-bit weights, that is the most that a pair may sum to.
        if (kind == InputKind::blocks || kind == InputKind::pairs_for_bytes ||
            kind == InputKind::lanes_for_bytes) {
          for (size_t c = 1; c < x.size(); c += 2) x[c] = 0;
        }
        expect_products(isa, w, x);
      }
    }
  }
}

}  // namespace
}  // namespace synod::cpu
