#pragma once

#include "media/image.h"

namespace synod::media {

// Antialiased bicubic interpolation (a = -0.5), with the very bits of Pillow's BICUBIC: along the
// rows and then down the columns, in fixed point, rounded to 8 bits after each. The result's rows
// start `stride` bytes apart.
void resize_bicubic(const Image& image, Size size, uint8_t* result, size_t stride);

}  // namespace synod::media
