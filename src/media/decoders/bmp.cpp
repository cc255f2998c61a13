// Windows and OS/2 bitmaps: palettes, run lengths, and pixels of 16, 24 or 32 bits under masks.
#include <algorithm>
#include <array>
#include <bit>
#include <cstring>

#include "base/bits.h"
#include "base/error.h"
#include "media/decode.h"

namespace synod::media {
namespace {

constexpr uint32_t kFileHeader = 14;
constexpr uint32_t kOs2Header = 12;
constexpr uint32_t kPlainHeader = 40;
constexpr uint32_t kHeaderWithAlpha = 56;

enum Compression : uint32_t { kNone, kRuns8, kRuns4, kMasks, kMasksWithAlpha = 6 };

class BmpReader {
 public:
  explicit BmpReader(std::string_view bytes)
      : bytes_(bytes), start_(number(10, 4)), header_(number(kFileHeader, 4)) {
    const bool os2 = header_ == kOs2Header;
    if (!os2 && header_ < kPlainHeader) damaged("BMP", "its header has an unknown size");
    const int64_t height = os2 ? number(20, 2) : int64_t{static_cast<int32_t>(number(22, 4))};
    size_ = checked_size(number(18, os2 ? 2 : 4), std::abs(height));
    top_down_ = height < 0;
    bits_ = static_cast<int>(number(os2 ? 24 : 28, 2));
    compression_ = os2 ? kNone : number(30, 4);
  }

  Image read() {
    const bool masks = compression_ == kMasks || compression_ == kMasksWithAlpha;
    const bool runs = (compression_ == kRuns8 && bits_ == 8) ||  //
                      (compression_ == kRuns4 && bits_ == 4);
    const bool indexed = bits_ <= 8 && std::has_single_bit(static_cast<unsigned>(bits_));
    const bool direct = bits_ == 16 || bits_ == 24 || bits_ == 32;
    if (!runs && !(compression_ == kNone && (indexed || direct)) && !(masks && direct)) {
      throw Error("BMP files with {} bits a pixel and compression {} are not supported.", bits_,
                  compression_);
    }
    if (indexed) read_palette();
    Image image(size_);
    if (runs) {
      read_runs(image);
    } else {
      number(row_start(size_.height - 1) + ceil_div(int64_t{size_.width} * bits_, 8) - 1, 1);
      indexed ? read_indices(image) : read_colors(image, channel_masks());
    }
    return image;
  }

 private:
  using Masks = std::array<uint32_t, 4>;  // RGBA

  // Little-endian.
  uint32_t number(uint64_t at, int bytes) const {
    if (at + bytes > bytes_.size()) cut_short("BMP");
    uint32_t value = 0;
    while (bytes-- > 0) value = value << 8 | static_cast<uint8_t>(bytes_[at + bytes]);
    return value;
  }

  // Rows are counted in the file's order.
  uint64_t row_start(int row) const {
    return start_ + round_up(int64_t{size_.width} * bits_, 32) / 8 * row;
  }
  uint8_t* pixels(Image& image, int row) const {
    return image.row(top_down_ ? row : size_.height - 1 - row);
  }
  uint32_t color_at(int row, int x) const {
    return number(row_start(row) + int64_t{x} * bits_ / 8, bits_ / 8);
  }
  uint32_t index_at(uint64_t start, int64_t x) const {
    return number(start + x * bits_ / 8, 1) >> (8 - bits_ - x * bits_ % 8) & ((1 << bits_) - 1);
  }
  void paint(Image& image, int row, int64_t x, uint32_t index) const {
    if (x < size_.width) std::memcpy(&pixels(image, row)[3 * x], palette_[index].data(), 3);
  }

  void read_palette() {
    const uint64_t entry = header_ == kOs2Header ? 3 : 4;
    const uint64_t first = uint64_t{kFileHeader} + header_;
    for (uint64_t i = 0; i < uint64_t{1} << bits_ && first + entry * (i + 1) <= start_; ++i) {
      for (int c = 0; c < 3; ++c) palette_[i][c] = number(first + entry * i + 2 - c, 1);
    }
  }

  void read_indices(Image& image) const {
    for (int row = 0; row < size_.height; ++row) {
      for (int x = 0; x < size_.width; ++x) paint(image, row, x, index_at(row_start(row), x));
    }
  }

  // Pairs of a count and a value. After a count of 0, the value ends the row (0) or the image (1),
  // announces a jump (2), or counts the pixels that follow as they are.
  void read_runs(Image& image) const {
    std::memset(image.row(0), 255, image.bytes());
    int64_t x = 0;
    uint64_t at = start_;
    for (int row = 0; row < size_.height;) {
      const uint32_t count = number(at, 1);
      const uint32_t value = number(at + 1, 1);
      at += 2;
      if (count > 0) {
        for (uint32_t i = 0; i < count; ++i)
          paint(image, row, x++, index_at(at - 1, i % (8 / bits_)));
      } else if (value == 0) {
        x = 0;
        ++row;
      } else if (value == 1) {
        return;
      } else if (value == 2) {
        x += number(at++, 1);
        row += static_cast<int>(number(at++, 1));
      } else {
        for (uint32_t i = 0; i < value; ++i) paint(image, row, x++, index_at(at, i));
        at += round_up(int64_t{value} * bits_, 16) / 8;
      }
    }
  }

  Masks channel_masks() const {
    if (compression_ == kNone) {
      return bits_ == 16 ? Masks{0x7c00, 0x3e0, 0x1f} : Masks{0xff0000, 0xff00, 0xff};
    }
    Masks masks{};
    const int count = header_ >= kHeaderWithAlpha || compression_ == kMasksWithAlpha ? 4 : 3;
    for (int c = 0; c < count; ++c) masks[c] = number(kFileHeader + kPlainHeader + 4 * c, 4);
    if (masks[3] != 0 && !any_pixel_has(masks[3])) masks[3] = 0;  // its writer meant no alpha
    return masks;
  }

  bool any_pixel_has(uint32_t mask) const {
    for (int row = 0; row < size_.height; ++row) {
      for (int x = 0; x < size_.width; ++x) {
        if ((color_at(row, x) & mask) != 0) return true;
      }
    }
    return false;
  }

  void read_colors(Image& image, const Masks& masks) const {
    for (int row = 0; row < size_.height; ++row) {
      for (int x = 0; x < size_.width; ++x) {
        const uint32_t color = color_at(row, x);
        uint8_t rgba[4] = {0, 0, 0, 255};
        for (int c = 0; c < 4; ++c) {
          if (masks[c] != 0) rgba[c] = uint64_t{color & masks[c]} * 255 / masks[c];
        }
        flatten_on_white(rgba, 1, &pixels(image, row)[size_t{3} * x]);
      }
    }
  }

  std::string_view bytes_;
  uint64_t start_;  // of the pixels
  uint32_t header_;
  Size size_;
  bool top_down_ = false;
  int bits_ = 0;
  uint32_t compression_ = kNone;
  std::array<std::array<uint8_t, 3>, 256> palette_{};
};

}  // namespace

Image decode_bmp(std::string_view bytes) { return BmpReader(bytes).read(); }

}  // namespace synod::media
