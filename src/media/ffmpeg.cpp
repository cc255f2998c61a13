#include "media/ffmpeg.h"

#include <fcntl.h>
#include <poll.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <cstring>

#include "base/error.h"
#include "media/decode.h"
#include "media/watch.h"

namespace synod::media {
namespace {

constexpr std::chrono::seconds kLongestSilence{120};
constexpr int64_t kMostFramePixels = int64_t{8192} * 8192;
constexpr size_t kMostTextBytes = 256 << 20;

pid_t start(std::vector<std::string> words, const File& in, const File& out, const File& messages) {
  std::vector<char*> arguments;
  for (std::string& word : words) arguments.push_back(word.data());
  arguments.push_back(nullptr);
  posix_spawn_file_actions_t files;
  posix_spawn_file_actions_init(&files);
  posix_spawn_file_actions_adddup2(&files, in.descriptor(), STDIN_FILENO);
  posix_spawn_file_actions_adddup2(&files, out.descriptor(), STDOUT_FILENO);
  posix_spawn_file_actions_adddup2(&files, messages.descriptor(), STDERR_FILENO);
  posix_spawn_file_actions_addclosefrom_np(&files, STDERR_FILENO + 1);  // clients' sockets
  pid_t process = 0;
  const int error =
      posix_spawnp(&process, arguments[0], &files, nullptr, arguments.data(), environ);
  posix_spawn_file_actions_destroy(&files);
  if (error == ENOENT) throw Error("video needs FFmpeg, and {} is not installed.", words[0]);
  if (error != 0) throw Error("{} did not start: {}.", words[0], std::strerror(error));
  return process;
}

int wait_for(pid_t process) {
  int status = 0;
  while (waitpid(process, &status, 0) < 0 && errno == EINTR) {
  }
  return status;
}

void wait_for_output(const File& pipe) {
  const auto deadline = std::chrono::steady_clock::now() + kLongestSilence;
  pollfd wanted{.fd = pipe.descriptor(), .events = POLLIN};
  do {
    Watch::check();
    if (std::chrono::steady_clock::now() > deadline) {
      throw Error("FFmpeg gave nothing for {} seconds.", kLongestSilence.count());
    }
  } while (poll(&wanted, 1, static_cast<int>(Watch::kInterval.count())) <= 0);
}

}  // namespace

FfmpegRun::FfmpegRun(const char* program, const File& video,
                     const std::vector<std::string>& before_input,
                     const std::vector<std::string>& after_input) {
  const std::string container(video_container(video.start(1024)));
  std::vector<std::string> words = {program, "-v", "error", "-protocol_whitelist", "file"};
  words.insert(words.end(), {"-format_whitelist", container, "-f", container});
  words.insert(words.end(), {"-max_pixels", std::to_string(kMostFramePixels)});
  if (container == "mov") words.insert(words.end(), {"-enable_drefs", "0"});  // tracks elsewhere
  words.insert(words.end(), before_input.begin(), before_input.end());
  words.insert(words.end(), {"-i", "file:/dev/stdin"});  // by this name it can seek
  words.insert(words.end(), after_input.begin(), after_input.end());

  int ends[2] = {-1, -1};
  output_.emplace(pipe2(ends, O_CLOEXEC) == 0 ? ends[0] : -1);
  process_ = start(std::move(words), video, File(ends[1]), messages_);
}

FfmpegRun::~FfmpegRun() {
  if (process_ == 0) return;
  kill(process_, SIGKILL);
  wait_for(process_);
}

size_t FfmpegRun::read(std::span<uint8_t> buffer) {
  size_t filled = 0;
  while (filled < buffer.size()) {
    wait_for_output(*output_);
    const ssize_t count = ::read(output_->descriptor(), &buffer[filled], buffer.size() - filled);
    if (count == 0 || (count < 0 && errno != EINTR)) break;
    if (count > 0) filled += count;
  }
  return filled;
}

std::string FfmpegRun::finish() {
  std::string text;
  uint8_t buffer[1 << 16];
  while (const size_t count = read(buffer)) {
    text.append(reinterpret_cast<const char*>(buffer), count);
    if (text.size() > kMostTextBytes) throw Error("the video has too many frames.");
  }
  const int status = wait_for(std::exchange(process_, 0));
  Watch::check();  // Ctrl-C reaches FFmpeg too

  // Its own words hold addresses and the file's text, so only their meaning is passed on.
  const std::string messages = messages_.start(1 << 16);
  const auto said = [&](const char* words) { return messages.find(words) != std::string::npos; };
  if (said("moov atom not found") || said("partial file") || said("ended prematurely")) {
    cut_short("video");
  }
  if (said("exceeds specified max pixel count")) {
    throw Error("its frames have over {} million pixels.", kMostFramePixels / 1'000'000);
  }
  if (status == 0) return text;
  if (said("Unrecognized option")) throw Error("video needs FFmpeg 5.1 or later.");
  if (said("Decoder (codec") || said("no decoder found")) {
    throw Error("the installed FFmpeg lacks this video's codec.");
  }
  damaged("video", "FFmpeg cannot decode it");
}

}  // namespace synod::media
