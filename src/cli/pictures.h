// The files of --image and --video.
#pragma once

#include <memory>
#include <vector>

#include "cli/options.h"
#include "media/picture.h"

namespace synod {

// In the order given. Throws an Error that names the file and the cause.
std::vector<media::Picture> read_pictures(const Options& options, const Plan& plan);

std::vector<std::shared_ptr<const media::Clip>> clips_of(
    const std::vector<media::Picture>& pictures);

}  // namespace synod
