#include <gif_lib.h>

#include <algorithm>
#include <cstring>
#include <span>
#include <vector>

#include "media/decode.h"

namespace synod::media {
namespace {

struct Pass {
  int first_row;
  int step;
};
constexpr Pass kInOrder[] = {{0, 1}};
constexpr Pass kInterlaced[] = {{0, 8}, {4, 8}, {2, 4}, {1, 2}};

class GifReader {
 public:
  explicit GifReader(std::string_view bytes) : rest_(bytes) {
    int error = 0;
    gif_ = DGifOpen(this, take, &error);
    if (!gif_) fail(error);
  }
  ~GifReader() { DGifCloseFile(gif_, nullptr); }
  GifReader(const GifReader&) = delete;
  GifReader& operator=(const GifReader&) = delete;

  Image read() {
    while (true) {
      GifRecordType record = UNDEFINED_RECORD_TYPE;
      check(DGifGetRecordType(gif_, &record));
      if (record == IMAGE_DESC_RECORD_TYPE) return read_frame();
      if (record != EXTENSION_RECORD_TYPE) damaged("GIF", "it has no frame");
      read_extension();
    }
  }

 private:
  static int take(GifFileType* gif, GifByteType* to, int wanted) {
    auto& reader = *static_cast<GifReader*>(gif->UserData);
    const auto count = static_cast<int>(reader.rest_.copy(reinterpret_cast<char*>(to), wanted));
    reader.rest_.remove_prefix(count);
    reader.ran_out_ |= count < wanted;
    return count;
  }

  [[noreturn]] void fail(int error) const {
    if (ran_out_) cut_short("GIF");
    const char* detail = GifErrorString(error);
    damaged("GIF", detail ? detail : "it cannot be decoded");
  }

  void check(int result) const {
    if (result != GIF_OK) fail(gif_->Error);
  }

  void read_extension() {
    int code = 0;
    GifByteType* block = nullptr;
    check(DGifGetExtension(gif_, &code, &block));
    GraphicsControlBlock control{};
    if (block && code == GRAPHICS_EXT_FUNC_CODE &&
        DGifExtensionToGCB(block[0], block + 1, &control) == GIF_OK) {
      transparent_ = control.TransparentColor;
    }
    while (block) check(DGifGetExtensionNext(gif_, &block));
  }

  // What the frame does not cover is transparent.
  Image read_frame() {
    check(DGifGetImageDesc(gif_));
    const GifImageDesc& frame = gif_->Image;
    const ColorMapObject* palette = frame.ColorMap ? frame.ColorMap : gif_->SColorMap;
    if (!palette) damaged("GIF", "it has no palette");
    checked_size(frame.Width, frame.Height);
    Image image(checked_size(std::max(gif_->SWidth, frame.Left + frame.Width),
                             std::max(gif_->SHeight, frame.Top + frame.Height)));
    std::memset(image.row(0), 255, image.bytes());
    std::vector<GifPixelType> indices(frame.Width);
    for (const Pass pass : frame.Interlace ? std::span<const Pass>(kInterlaced) : kInOrder) {
      for (int y = pass.first_row; y < frame.Height; y += pass.step) {
        check(DGifGetLine(gif_, indices.data(), frame.Width));
        uint8_t* pixel = &image.row(frame.Top + y)[size_t{3} * frame.Left];
        for (const int index : indices) {
          const GifColorType color =
              index < palette->ColorCount ? palette->Colors[index] : GifColorType{};
          if (index != transparent_) std::memcpy(pixel, &color, 3);
          pixel += 3;
        }
      }
    }
    return image;
  }

  std::string_view rest_;
  bool ran_out_ = false;
  int transparent_ = NO_TRANSPARENT_COLOR;
  GifFileType* gif_ = nullptr;
};

}  // namespace

Image decode_gif(std::string_view bytes) { return GifReader(bytes).read(); }

}  // namespace synod::media
