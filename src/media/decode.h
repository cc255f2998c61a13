// From a file's bytes to pixels. The bytes decide what a file is, whatever its name or media type.
//
// This module's errors name only the cause, and never quote the file: they reach logs and prompts.
#pragma once

#include <string_view>

#include "media/image.h"

namespace synod::media {

// Upright and opaque. Of an animation, the first frame.
Image decode_image(std::string_view bytes);

// FFmpeg's name for the container that starts with these bytes. None of those that it gives can
// refer to another file.
std::string_view video_container(std::string_view start);

// One file each in decoders/, and an entry in decode.cpp.
Image decode_png(std::string_view bytes);
Image decode_jpeg(std::string_view bytes);
Image decode_webp(std::string_view bytes);
Image decode_gif(std::string_view bytes);
Image decode_bmp(std::string_view bytes);

[[noreturn]] void cut_short(std::string_view format);
[[noreturn]] void damaged(std::string_view format, std::string_view detail);

}  // namespace synod::media
