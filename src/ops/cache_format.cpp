#include "ops/cache_format.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "quant/format.h"
#include "quant/half.h"

namespace synod {
namespace {

using Block = std::array<float, kCacheBlock>;

// To the nearest whole number, for |x| < 2^22, with no call into the library.
float nearest(float x) { return x + 0x1.8p23F - 0x1.8p23F; }

float largest_of(const Block& x) {
  float largest = 0;
  for (const float value : x) {
    if (std::abs(value) > std::abs(largest) || std::isnan(value)) largest = value;
  }
  return largest;
}

// Zero for a block that is too small for an F16 scale, or not finite.
float steps_in(float largest, float steps) {
  return std::abs(largest) > 1e-20F && std::isfinite(largest) ? steps / largest : 0;
}

// A number that is not finite makes the scale so, and gets any code.
float code_of(float x, float low, float high) { return std::min(high, std::max(low, nearest(x))); }

void put_half(float value, std::byte* to) {
  const uint16_t bits = quant::float_to_f16(value);
  std::memcpy(to, &bits, sizeof(bits));
}

void encode_q8_0(const Block& x, std::byte* to) {
  const float largest = std::abs(largest_of(x));
  const float inverse = steps_in(largest, 127);
  put_half(largest / 127, to);
  for (int j = 0; j < kCacheBlock; ++j) {
    to[2 + j] = static_cast<std::byte>(static_cast<int>(code_of(x[j] * inverse, -127, 127)));
  }
}

void encode_q4_0(Block y, std::byte* to) {
  rotate_cache_blocks(y);
  const float inverse = steps_in(largest_of(y), -8);
  float along = 0;
  float squares = 0;
  std::array<int, kCacheBlock> codes;
  for (int j = 0; j < kCacheBlock; ++j) {
    const float q = code_of(y[j] * inverse, -8, 7);
    along += y[j] * q;
    squares += q * q;
    codes[j] = static_cast<int>(q) + 8;
  }
  put_half(along / std::max(squares, 1.0F), to);
  for (int j = 0; j < 16; ++j) to[2 + j] = static_cast<std::byte>(codes[j] | codes[j + 16] << 4);
}

}  // namespace

void rotate_cache_blocks(std::span<float> x) {
  SYNOD_CHECK(x.size() % kCacheBlock == 0);
  for (size_t first = 0; first < x.size(); first += kCacheBlock) {
    Block y;
    for (int j = 0; j < kCacheBlock; ++j) y[j] = x[first + j] * 0.17677669529F;
      // Each round transforms the lowest bit of the index and makes it the highest.
#pragma GCC unroll 5
    for (int round = 0; round < 5; ++round) {
      const Block from = y;
      for (size_t j = 0; j < kCacheBlock / 2; ++j) {
        y[j] = from[2 * j] + from[2 * j + 1];
        y[j + kCacheBlock / 2] = from[2 * j] - from[2 * j + 1];
      }
    }
    std::ranges::copy(y, &x[first]);
  }
}

void encode_cache_row(CacheType type, std::span<const float> x, std::byte* row) {
  if (type == CacheType::f16) {
    std::fill_n(row, cache_row_bytes(type, static_cast<int>(x.size())), std::byte{0});
    for (size_t j = 0; j < x.size(); ++j) put_half(x[j], row + 2 * j);
    return;
  }
  for (size_t first = 0; first < x.size(); first += kCacheBlock) {
    Block block = {};
    std::copy_n(&x[first], std::min(block.size(), x.size() - first), block.begin());
    type == CacheType::q8_0 ? encode_q8_0(block, row) : encode_q4_0(block, row);
    row += cache_row_bytes(type, kCacheBlock);
  }
}

void decode_cache_row(CacheType type, const std::byte* row, std::span<float> x) {
  if (type == CacheType::f16) {
    return quant::Matrix::packed(quant::kF16, 1, std::ssize(x), row).decode_row(0, x.data());
  }
  const quant::Format& format = type == CacheType::q8_0 ? quant::kQ8_0 : quant::kQ4_0;
  for (size_t first = 0; first < x.size(); first += kCacheBlock, row += format.block_bytes) {
    Block block;
    quant::Matrix::packed(format, 1, kCacheBlock, row).decode_row(0, block.data());
    if (type == CacheType::q4_0) rotate_cache_blocks(block);
    std::copy_n(block.begin(), std::min(block.size(), x.size() - first), &x[first]);
  }
}

std::string_view cache_type_name(CacheType type) {
  constexpr std::array<std::string_view, 3> kNames = {"f16", "q8_0", "q4_0"};
  return kNames.at(static_cast<size_t>(type));
}

}  // namespace synod
