// FFmpeg's programs, run on a file that nobody vouches for. In a process of its own, a decoder that
// crashes does not take the model with it, and Synod starts without FFmpeg.
#pragma once

#include <sys/types.h>

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "media/file.h"

namespace synod::media {

class FfmpegRun {
 public:
  // `program` is "ffmpeg" or "ffprobe". It reads `video` and nothing else: it is held to the one
  // container that the file's first bytes name, and is never shown a playlist.
  FfmpegRun(const char* program, const File& video, const std::vector<std::string>& before_input,
            const std::vector<std::string>& after_input);
  ~FfmpegRun();
  FfmpegRun(const FfmpegRun&) = delete;
  FfmpegRun& operator=(const FfmpegRun&) = delete;

  // Fills `buffer` from its output, but for the end, and returns the count.
  size_t read(std::span<uint8_t> buffer);
  // Waits for it to end, and returns the rest of its output. Throws an Error if it failed.
  std::string finish();

 private:
  File messages_ = File::holding("");
  std::optional<File> output_;
  pid_t process_ = 0;
};

}  // namespace synod::media
