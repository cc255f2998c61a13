#pragma once

#include <memory>
#include <span>
#include <vector>

#include "engine/media_span.h"
#include "engine/plan.h"

namespace synod {

// Repeats each of the prompt's media tokens for the rows of the next clip, and says where they are.
// Throws an Error unless it has one for each clip. Without clips, it is left as it is.
std::vector<MediaSpan> expand_media(std::vector<Token>& prompt,
                                    std::span<const std::shared_ptr<const media::Clip>> clips,
                                    const Plan& plan);

}  // namespace synod
