// The shapes in which clients send a picture.
#include <nlohmann/json.hpp>

#include "chat/attachments.h"

namespace synod {
namespace {

// The value itself, or the first string under a key that holds a URL or data.
std::string_view url_in(const Json& value) {
  if (value.is_string()) return value.get_ref<const std::string&>();
  for (const char* key : {"image_url", "video_url", "input_video", "image", "video", "file", "url",
                          "data", "file_data"}) {
    const auto found = value.find(key);
    if (found != value.end() && !found->is_null()) return url_in(*found);
  }
  return {};
}

}  // namespace

std::optional<PictureUrl> picture_url(const ContentPart& part) {
  if (!part.sent || part.type == "text") return std::nullopt;
  const std::string_view url = url_in(*part.sent);
  const auto is = [&](const std::string& kind) {
    if (part.type == "file" || part.type == "input_file") return url.starts_with("data:" + kind);
    return part.type == kind || part.type == kind + "_url" || part.type == "input_" + kind;
  };
  if (is("image")) return PictureUrl{media::Kind::image, url};
  if (is("video")) return PictureUrl{media::Kind::video, url};
  return std::nullopt;
}

}  // namespace synod
