#pragma once

#include "media/file.h"
#include "media/picture.h"

namespace synod::media {

// Samples frames evenly from the first to the last, as Moonshot's code does, and cuts them into
// chunks. `file` is not a pipe.
Picture read_video(const File& file, const Sizing& sizing);

}  // namespace synod::media
