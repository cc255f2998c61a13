#include "cli/pictures.h"

#include "base/error.h"

namespace synod {

media::Picture read_picture(media::Kind kind, const std::string& path, const Options& options,
                            const Plan& plan) {
  if (!plan.vision) {
    throw Error("{}: this model reads only text. {}", path,
                options.engine.vision
                    ? "Kimi-K2.5 sees images: from its own folder, or from a GGUF with --mmproj."
                    : "--no-mmproj leaves any vision tower out.");
  }
  try {
    return media::read_picture_file(kind, path,
                                    {*plan.vision, options.media.clip_tokens, plan.context});
  } catch (const Error& error) {
    throw Error("{}: {}", path, error.what());
  }
}

std::vector<media::Picture> read_pictures(const Options& options, const Plan& plan) {
  std::vector<media::Picture> pictures;
  for (const auto& [kind, path] : options.pictures) {
    pictures.push_back(read_picture(kind, path, options, plan));
  }
  return pictures;
}

std::vector<std::shared_ptr<const media::Clip>> clips_of(
    const std::vector<media::Picture>& pictures) {
  std::vector<std::shared_ptr<const media::Clip>> clips;
  for (const media::Picture& picture : pictures) {
    for (const media::Picture::Chunk& chunk : picture.chunks) clips.push_back(chunk.clip);
  }
  return clips;
}

}  // namespace synod
