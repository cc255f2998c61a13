// Pixels, and the steps that every decoder shares.
#pragma once

#include <cstdint>
#include <memory>
#include <string_view>

namespace synod::media {

struct Size {
  int width = 0;
  int height = 0;

  bool operator==(const Size&) const = default;
};

// Enough for a 200-megapixel camera.
inline constexpr int64_t kMostPixels = 200'000'000;
inline constexpr int64_t kLongestSide = 1'000'000;

// Throws an Error if a header's claim is empty or beyond those limits.
Size checked_size(int64_t width, int64_t height);

// 8-bit RGB. It starts unset, so it takes memory only as a decoder fills it.
class Image {
 public:
  explicit Image(Size size)
      : size_(size), pixels_(std::make_unique_for_overwrite<uint8_t[]>(bytes())) {}

  Size size() const { return size_; }
  int width() const { return size_.width; }
  int height() const { return size_.height; }
  size_t row_bytes() const { return size_t{3} * size_.width; }
  size_t bytes() const { return row_bytes() * size_.height; }
  uint8_t* row(int y) { return &pixels_[row_bytes() * y]; }
  const uint8_t* row(int y) const { return &pixels_[row_bytes() * y]; }

 private:
  Size size_;
  std::unique_ptr<uint8_t[]> pixels_;
};

// Lays `count` RGBA pixels, not premultiplied, over white.
void flatten_on_white(const uint8_t* rgba, int64_t count, uint8_t* rgb);

// Turns and mirrors an image as its EXIF block says. One that is absent or damaged says nothing.
Image upright(Image image, std::string_view exif);

}  // namespace synod::media
