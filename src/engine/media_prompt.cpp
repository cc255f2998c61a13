#include "engine/media_prompt.h"

#include <algorithm>

#include "base/error.h"

namespace synod {

std::vector<MediaSpan> expand_media(std::vector<Token>& prompt,
                                    std::span<const std::shared_ptr<const media::Clip>> clips,
                                    const Plan& plan) {
  if (clips.empty()) return {};
  if (const auto pads = std::ranges::count(prompt, plan.media_token); pads != std::ssize(clips)) {
    throw Error(
        "The prompt has {} of the media pad token ({}), but needs {}: one for each image, and one "
        "for each chunk of a video.",
        pads, plan.media_token, clips.size());
  }
  std::vector<MediaSpan> spans;
  std::vector<Token> expanded;
  for (const Token token : prompt) {
    int64_t rows = 1;
    if (token == plan.media_token) {
      const auto& clip = clips[spans.size()];
      rows = clip->tokens(*plan.vision);
      spans.push_back({.first = std::ssize(expanded), .rows = rows, .clip = clip});
    }
    expanded.insert(expanded.end(), rows, token);
  }
  prompt = std::move(expanded);
  return spans;
}

}  // namespace synod
