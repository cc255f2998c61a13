// The files of --image and --video.
#pragma once

#include <memory>
#include <vector>

#include "cli/options.h"
#include "media/picture.h"

namespace synod {

// These throw an Error that names the file and the cause.
media::Picture read_picture(media::Kind kind, const std::string& path, const Options& options,
                            const Plan& plan);
// In the order given.
std::vector<media::Picture> read_pictures(const Options& options, const Plan& plan);

std::vector<std::shared_ptr<const media::Clip>> clips_of(
    const std::vector<media::Picture>& pictures);

}  // namespace synod
