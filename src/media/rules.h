// What a user decides about pictures: how large they may be, and where they may come from.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace synod::media {

enum class Kind : uint8_t { image, video };

// Data URLs are always allowed.
struct Sources {
  std::string folder;              // for file: URLs; empty if there is none
  std::vector<std::string> hosts;  // for http: and https: URLs; "*" is any on the open internet
};

struct Rules {
  int64_t clip_tokens = 0;  // the most for an image or a video's chunk; zero: the model's limit
  Sources sources;
};

}  // namespace synod::media
