#include "media/image.h"

#include <cstring>

#include "base/error.h"

namespace synod::media {
namespace {

// An EXIF block is a TIFF file. Its first directory has entries of 12 bytes: a tag, a type, a count
// and a value.
int orientation(std::string_view exif) {
  constexpr std::string_view kPrefix("Exif\0\0", 6);
  constexpr uint64_t kOrientationTag = 0x112;
  constexpr uint64_t kLongType = 4;
  if (exif.starts_with(kPrefix)) exif.remove_prefix(kPrefix.size());
  const bool big_endian = exif.starts_with("MM");
  if (!big_endian && !exif.starts_with("II")) return 1;
  const auto number = [&](uint64_t at, int bytes) {
    uint64_t value = 0;
    for (int i = 0; i < bytes && at + bytes <= exif.size(); ++i) {
      value = value << 8 | static_cast<uint8_t>(exif[at + (big_endian ? i : bytes - 1 - i)]);
    }
    return value;
  };
  const uint64_t directory = number(4, 4);
  for (uint64_t i = 0; i < number(directory, 2); ++i) {
    const uint64_t entry = directory + 2 + 12 * i;
    if (number(entry, 2) != kOrientationTag) continue;
    const uint64_t value = number(entry + 8, number(entry + 2, 2) == kLongType ? 4 : 2);
    return value >= 1 && value <= 8 ? static_cast<int>(value) : 1;
  }
  return 1;
}

}  // namespace

Size checked_size(int64_t width, int64_t height) {
  if (width <= 0 || height <= 0) throw Error("its header claims {} x {} pixels.", width, height);
  if (width > kLongestSide || height > kLongestSide || width * height > kMostPixels) {
    throw Error("its header claims {} x {} pixels, but the limit is {} million, and {} on a side.",
                width, height, kMostPixels / 1'000'000, kLongestSide);
  }
  return {static_cast<int>(width), static_cast<int>(height)};
}

void flatten_on_white(const uint8_t* rgba, int64_t count, uint8_t* rgb) {
  for (; count > 0; --count, rgba += 4, rgb += 3) {
    const int alpha = rgba[3];
    for (int c = 0; c < 3; ++c) rgb[c] = (rgba[c] * alpha + 255 * (255 - alpha) + 127) / 255;
  }
}

Image upright(Image image, std::string_view exif) {
  const int code = orientation(exif);
  if (code == 1) return image;
  const bool transposed = code >= 5;
  const bool from_right = code == 2 || code == 3 || code == 7 || code == 8;
  const bool from_bottom = code == 3 || code == 4 || code == 6 || code == 7;
  Image result(transposed ? Size{image.height(), image.width()} : image.size());
  for (int y = 0; y < result.height(); ++y) {
    for (int x = 0; x < result.width(); ++x) {
      int column = transposed ? y : x;
      int row = transposed ? x : y;
      if (from_right) column = image.width() - 1 - column;
      if (from_bottom) row = image.height() - 1 - row;
      std::memcpy(&result.row(y)[size_t{3} * x], &image.row(row)[size_t{3} * column], 3);
    }
  }
  return result;
}

}  // namespace synod::media
