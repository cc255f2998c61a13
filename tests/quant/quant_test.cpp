// Expected values are worked out from the formats' definitions.

#include <gtest/gtest.h>

#include "quant/convert.h"
#include "support/random_weights.h"

namespace synod::quant {
namespace {

std::vector<float> decoded(const Matrix& matrix) {
  std::vector<float> values(matrix.rows * matrix.cols);
  for (int64_t r = 0; r < matrix.rows; ++r) matrix.decode_row(r, &values[r * matrix.cols]);
  return values;
}

template <class T>
const std::byte* bytes_of(const std::vector<T>& values) {
  return reinterpret_cast<const std::byte*>(values.data());
}

TEST(Half, EveryF16HasItsDefinedValueAndComesBack) {
  for (int bits = 0; bits < 0x7C00; ++bits) {
    const int exponent = bits >> 10;
    const int fraction = bits & 0x3FF;
    const double value =
        exponent == 0 ? std::ldexp(fraction, -24) : std::ldexp(1024 + fraction, exponent - 25);
    ASSERT_EQ(f16_to_float(bits), value);
    ASSERT_EQ(f16_to_float(bits | 0x8000), -value);
    ASSERT_EQ(float_to_f16(static_cast<float>(-value)), bits | 0x8000);
    if (bits == 0) continue;
    const float between = (f16_to_float(bits - 1) + f16_to_float(bits)) / 2;
    ASSERT_EQ(float_to_f16(between), bits & ~1);
  }
  EXPECT_EQ(f16_to_float(float_to_f16(65520)), INFINITY);
  EXPECT_TRUE(std::isnan(f16_to_float(float_to_f16(NAN))));
}

TEST(Half, Bf16RoundsToEven) {
  EXPECT_EQ(float_to_bf16(1 + 0x1p-8F), 0x3F80);
  EXPECT_EQ(float_to_bf16(1 + 0x3p-8F), 0x3F82);
  EXPECT_EQ(bf16_to_float(0xC040), -3);
}

TEST(Decode, TheTwoNibbleOrders) {
  std::vector<uint8_t> codes(16, 0x88);
  codes[1] = 0xF0;
  const std::vector<uint16_t> half = {0x3F00};  // 0.5 in BF16
  std::vector<float> want(32);
  want[2] = -4;
  want[3] = 3.5;
  EXPECT_EQ(decoded(Matrix::packed(kInt4, 1, 32, bytes_of(codes), bytes_of(half))), want);

  codes.insert(codes.begin(), {0x00, 0x38});  // 0.5 in F16
  want.assign(32, 0);
  want[1] = -4;
  want[17] = 3.5;
  EXPECT_EQ(decoded(Matrix::packed(kQ4_0, 1, 32, bytes_of(codes))), want);
}

TEST(Decode, Fp8CodesAndTiles) {
  const std::vector<uint8_t> codes = {0x01, 0x07, 0x08, 0x38, 0xBC, 0x7E};
  const std::vector<float> scales = {1, 2, 3, 4};
  EXPECT_EQ(decoded(Matrix::packed(kFp8, 1, 6, bytes_of(codes), bytes_of(scales))),
            (std::vector<float>{0x1p-9F, 0x7p-9F, 0x1p-6F, 1, -1.5, 448}));

  const std::vector<uint8_t> ones(size_t{129} * 129, 0x38);
  const Matrix corner = Matrix::packed(kFp8, 129, 129, bytes_of(ones), bytes_of(scales));
  EXPECT_EQ(corner.bytes(), 129 * 129 + 16);
  EXPECT_EQ(decoded(corner.row_range(127, 2).col_range(0, 1)), (std::vector<float>{1, 3}));
  EXPECT_EQ(decoded(corner.row_range(100, 29).row_range(27, 2).col_range(128, 1)),
            (std::vector<float>{2, 4}));
}

TEST(Convert, TransposesExactly) {
  testing::RandomWeights random;
  for (const Format* format : all_formats()) {
    const Matrix from = random.matrix(*format, 21, 256);
    const Format& to = transposed_format(*format);
    std::vector<std::byte> memory(to.row_bytes(int64_t{21} * 256));
    transpose(from, memory.data());
    const std::vector<float> before = decoded(from);
    const std::vector<float> after = decoded(Matrix::packed(to, 256, 21, memory.data()));
    for (size_t i = 0; i < before.size(); ++i) {
      ASSERT_EQ(after[i % 256 * 21 + i / 256], before[i]) << format->name;
    }
  }
}

TEST(Convert, RoundsToQ8_0) {
  std::vector<float> values(64);  // the second block is all zero
  values[0] = -254;
  values[1] = 3.1F;
  values[31] = 0.9F;
  std::vector<std::byte> memory(kQ8_0.row_bytes(64));
  convert(Matrix::packed(kF32, 1, 64, bytes_of(values)), kQ8_0, memory.data());
  values[1] = 4;
  values[31] = 0;
  EXPECT_EQ(decoded(Matrix::packed(kQ8_0, 1, 64, memory.data())), values);
}

}  // namespace
}  // namespace synod::quant
