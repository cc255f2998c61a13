#include <png.h>

#include <cstring>

#include "base/error.h"
#include "media/decode.h"

namespace synod::media {
namespace {

// libpng lets its callbacks throw.
class PngReader {
 public:
  explicit PngReader(std::string_view bytes)
      : rest_(bytes),
        png_(png_create_read_struct(
            PNG_LIBPNG_VER_STRING, nullptr,
            [](png_structp, const char* message) { damaged("PNG", message); },
            [](png_structp, const char*) {})),
        info_(png_create_info_struct(png_)) {}
  ~PngReader() { png_destroy_read_struct(&png_, &info_, nullptr); }
  PngReader(const PngReader&) = delete;
  PngReader& operator=(const PngReader&) = delete;

  Image read() {
    if (!info_) throw std::bad_alloc();
    png_set_read_fn(png_, &rest_, take);
    png_set_user_limits(png_, PNG_UINT_31_MAX, PNG_UINT_31_MAX);
    // Other chunks are not even unpacked: compressed text can be vast.
    png_set_keep_unknown_chunks(png_, PNG_HANDLE_CHUNK_NEVER, nullptr, -1);
    png_set_keep_unknown_chunks(png_, PNG_HANDLE_CHUNK_AS_DEFAULT,
                                reinterpret_cast<png_const_bytep>("eXIf"), 1);
    png_read_info(png_, info_);
    Image image(checked_size(png_get_image_width(png_, info_), png_get_image_height(png_, info_)));
    read_pixels(image);
    return upright(std::move(image), exif());
  }

 private:
  static void take(png_structp png, png_bytep to, size_t count) {
    auto& rest = *static_cast<std::string_view*>(png_get_io_ptr(png));
    if (count > rest.size()) cut_short("PNG");
    std::memcpy(to, rest.data(), count);
    rest.remove_prefix(count);
  }

  void read_pixels(Image& image) {
    png_set_expand(png_);
    png_set_strip_16(png_);
    png_set_gray_to_rgb(png_);
    png_set_add_alpha(png_, 255, PNG_FILLER_AFTER);
    const int passes = png_set_interlace_handling(png_);
    png_read_update_info(png_, info_);
    // An interlaced file fills each row over several passes.
    const size_t row_bytes = png_get_rowbytes(png_, info_);
    const size_t stride = passes > 1 ? row_bytes : 0;
    const auto rgba =
        std::make_unique_for_overwrite<uint8_t[]>(row_bytes + stride * image.height());
    for (int pass = 1; pass <= passes; ++pass) {
      for (int y = 0; y < image.height(); ++y) {
        png_read_row(png_, &rgba[stride * y], nullptr);
        if (pass == passes) flatten_on_white(&rgba[stride * y], image.width(), image.row(y));
      }
    }
  }

  std::string_view exif() {
    try {
      png_read_end(png_, info_);
    } catch (const Error&) {
      // Every pixel is there, so what follows them may be broken.
    }
    png_uint_32 size = 0;
    png_bytep block = nullptr;
    png_get_eXIf_1(png_, info_, &size, &block);
    return {reinterpret_cast<const char*>(block), size};
  }

  std::string_view rest_;
  png_structp png_;
  png_infop info_;
};

}  // namespace

Image decode_png(std::string_view bytes) { return PngReader(bytes).read(); }

}  // namespace synod::media
