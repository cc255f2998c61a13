// Expected values are worked out from the formats' definitions, or come from their authors' code
// through make_fixtures.py.

#include <gtest/gtest.h>

#include <fstream>

#include "quant/convert.h"
#include "quant/octet_formats.h"
#include "quant/stored_matrix.h"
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

TEST(Decode, EveryGgufTypeAsItsAuthorsDo) {
  for (const Format* format : octet_formats()) {
    if (format->gguf_type < 0) continue;
    const std::string name(format->name);
    std::ifstream file("tests/quant/fixtures/" + name + ".bin", std::ios::binary);
    const std::vector<char> bytes(std::istreambuf_iterator<char>(file), {});
    const Matrix matrix = stored_matrix(*format, 2, 512, bytes_of(bytes));
    std::vector<float> want(1024);
    ASSERT_EQ(bytes.size(), matrix.bytes() + 4096) << name;
    std::memcpy(want.data(), &bytes[matrix.bytes()], 4096);
    if (name == "IQ6_K" || name == "IQ2_KT" || name == "IQ3_KT") {  // from products, which round
      EXPECT_LE(testing::worst_row_error(decoded(matrix), want, 512), 1e-6) << name;
    } else {
      EXPECT_EQ(decoded(matrix), want) << name;
    }
  }
}

TEST(Decode, PlanarNvfp4) {
  std::vector<uint8_t> codes(16);
  codes[0] = 0xF1;
  codes[8] = 0x53;
  const std::vector<uint8_t> scales = {0x40, 0x81};  // 2 and -2^-9
  Matrix matrix =
      Matrix::packed(format_of<NVFP4Planar>(), 1, 32, bytes_of(codes), bytes_of(scales));
  matrix.factor = 3;
  std::vector<float> want(32);
  want[0] = 3;
  want[1] = -36;
  want[16] = -0x4.8p-9F;
  want[17] = -0x9p-9F;
  EXPECT_EQ(decoded(matrix), want);
}

TEST(Decode, ARangeOfRowsAndColumnsKeepsItsScales) {
  testing::RandomWeights random;
  for (const Format* format : all_formats()) {
    const Matrix whole = random.matrix(*format, 3, 768);
    const std::vector<float> all = decoded(whole);
    EXPECT_EQ(decoded(whole.col_range(256, 512).row_range(2, 1).col_range(256, 256)),
              std::vector<float>(all.end() - 256, all.end()))
        << format->name;
  }
}

// Kernels take both on trust.
template <class F>
void check_layout(testing::RandomWeights& random) {
  const Matrix matrix = random.matrix(format_of<F>(), 1, 512);
  const auto* row = reinterpret_cast<const uint8_t*>(matrix.data);
  const auto* scales = reinterpret_cast<const uint8_t*>(matrix.scales);
  for (int col = 0; col < 512; col += 8) {
    const Octet first = F::octet(row, scales, col - col % F::kLayout.group);
    const Octet octet = F::octet(row, scales, col);
    ASSERT_EQ(octet.scale, first.scale) << F::kLayout.name;
    ASSERT_EQ(octet.offset, F::kLayout.has_offset ? first.offset : 0) << F::kLayout.name;
  }
}

TEST(Octets, ShareScaleAndOffsetAsTheirLayoutSays) {
  testing::RandomWeights random;
  [&]<class... F>(FormatList<F...>) { (check_layout<F>(random), ...); }(OctetFormats{});
}

TEST(RandomMatrix, IsCentredAndHasAGainNearOne) {
  testing::RandomWeights random;
  for (const Format* format : all_formats()) {
    double sum = 0;
    double squares = 0;
    for (const float value : decoded(random.matrix(*format, 32, 1024))) {
      sum += value;
      squares += value * value;
    }
    EXPECT_LT(std::abs(sum / 1024), 0.2) << format->name;  // in deviations
    EXPECT_GT(std::sqrt(squares / 32), 0.3) << format->name;
    EXPECT_LT(std::sqrt(squares / 32), 3) << format->name;
  }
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
