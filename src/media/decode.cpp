#include "media/decode.h"

#include <algorithm>

#include "base/error.h"

namespace synod::media {
namespace {

using namespace std::string_view_literals;

struct FileType {
  std::string_view start;  // '?' is any byte
  std::string_view name;
  Image (*decode)(std::string_view) = nullptr;
  std::string_view container = {};
};

// The first that fits counts.
constexpr FileType kTypes[] = {
    {"\x89PNG", "a PNG image", decode_png},
    {"\xff\xd8\xff", "a JPEG image", decode_jpeg},
    {"RIFF????WEBP", "a WebP image", decode_webp},
    {"GIF8", "a GIF image", decode_gif, "gif"},
    {"BM?????????????\0\0\0"sv, "a BMP image", decode_bmp},
    {"????ftypavi", "an AVIF image"},
    {"????ftypm?f1????avi", "an AVIF image"},
    {"????ftypm?f1????????avi", "an AVIF image"},
    {"????ftyphei", "a HEIC image"},
    {"????ftyphev", "a HEIC image"},
    {"????ftypm?f1", "a HEIC image"},
    {"II*\0"sv, "a TIFF image"},
    {"MM\0*"sv, "a TIFF image"},
    {"\xff\x0a", "a JPEG XL image"},
    {"????JXL ", "a JPEG XL image"},
    {"????jP  ", "a JPEG 2000 image"},
    {"8BPS", "a Photoshop image"},
    {"\0\0\1\0"sv, "an icon file"},
    {"????ftyp", "an MP4 or QuickTime video", nullptr, "mov"},
    {"\0???moov"sv, "a QuickTime video", nullptr, "mov"},
    {"????mdat", "a QuickTime video", nullptr, "mov"},
    {"\0???wide"sv, "a QuickTime video", nullptr, "mov"},
    {"\0???free"sv, "a QuickTime video", nullptr, "mov"},
    {"\x1a\x45\xdf\xa3", "a WebM or Matroska video", nullptr, "matroska"},
    {"RIFF????AVI ", "an AVI video", nullptr, "avi"},
    {"\0\0\1\xba"sv, "an MPEG video", nullptr, "mpeg"},
    {"FLV\1", "a Flash video", nullptr, "flv"},
    {"OggS", "an Ogg file", nullptr, "ogg"},
    {"\x30\x26\xb2\x75", "a Windows Media file", nullptr, "asf"},
    {"%PDF", "a PDF document"},
    {"PK\3\4", "a ZIP archive"},
    {"#EXTM3U", "a playlist"},
    {"ffconcat", "a playlist"},
    {"version https://git-lfs", "a Git LFS pointer"},
};

FileType type_of(std::string_view bytes) {
  if (bytes.empty()) throw Error("the file is empty.");
  for (const FileType& type : kTypes) {
    const auto fits = [](char found, char wanted) { return wanted == '?' || found == wanted; };
    if (std::ranges::equal(bytes.substr(0, type.start.size()), type.start, fits)) return type;
  }
  const std::string_view start = bytes.substr(0, 1024);
  const auto has = [&](std::string_view part) { return start.find(part) != start.npos; };
  if (has("<html") || has("<HTML")) return {.name = "a web page"};
  if (has("<svg")) return {.name = "an SVG drawing"};
  if (std::ranges::all_of(start, [](uint8_t byte) { return byte >= '\t'; })) {
    return {.name = "text"};
  }
  // Packets of 188 bytes that start with 'G'. Camcorders put four more before each.
  for (const size_t extra : {0, 4}) {
    const auto starts_packet = [&](size_t index) {
      return start.substr(std::min(start.size(), index * (188 + extra) + extra)).starts_with('G');
    };
    if (starts_packet(0) && starts_packet(1) && starts_packet(2)) {
      return {.name = "an MPEG video", .container = "mpegts"};
    }
  }
  return {.name = "of an unknown kind"};
}

}  // namespace

Image decode_image(std::string_view bytes) {
  const FileType type = type_of(bytes);
  if (type.decode) return type.decode(bytes);
  throw Error("the file is {}, but an image must be PNG, JPEG, WebP, GIF or BMP.", type.name);
}

std::string_view video_container(std::string_view start) {
  const FileType type = type_of(start);
  if (!type.container.empty()) return type.container;
  throw Error(
      "the file is {}, but a video must be MP4, MOV, WebM, MKV, AVI, MPEG, FLV, Ogg, WMV or GIF.",
      type.name);
}

void cut_short(std::string_view format) { throw Error("the {} file is cut short.", format); }

void damaged(std::string_view format, std::string_view detail) {
  throw Error("the {} file is damaged ({}).", format, detail);
}

}  // namespace synod::media
