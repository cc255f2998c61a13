#include "media/video.h"

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <map>
#include <span>
#include <sstream>

#include "base/bits.h"
#include "base/error.h"
#include "media/decode.h"
#include "media/ffmpeg.h"

namespace synod::media {
namespace {

// Their list must fit in one argument of FFmpeg's.
constexpr int64_t kMostSamples = 4096;
// Recordings by browsers and of screens have no steady rate. They state none, or their clock's.
constexpr double kClockRate = 1000;

struct Stream {
  Size size;  // as shown, which is after any rotation
  int64_t frames = 0;
  double rate = 0;  // frames a second, on average
};

// "30000/1001"; zero if it is unknown.
double ratio(const std::string& text) {
  double over = 0;
  double under = 0;
  return std::sscanf(text.c_str(), "%lf/%lf", &over, &under) == 2 && under > 0 ? over / under : 0;
}

// The vendor takes the stated average. Failing that, `guessed` counts if the frames' times bear it
// out, for it is not rounded as they are.
double frame_rate(double stated, double guessed, std::span<const double> times) {
  if (stated > 0 && stated < kClockRate) return stated;
  if (stated > 0) guessed = stated;
  if (times.empty()) return guessed;
  const auto [first, last] = std::ranges::minmax(times);
  if (last == first) return guessed;
  const double measured = static_cast<double>(times.size() - 1) / (last - first);
  return std::abs(guessed - measured) < measured / 100 ? guessed : measured;
}

// Counting packets is quick, and all but a few files have one for each frame.
Stream probe(const File& file, bool by_decoding) {
  constexpr const char* kEntries =
      "stream=width,height,avg_frame_rate,r_frame_rate,nb_read_frames:stream_side_data=rotation:"
      "packet=pts_time,flags";
  std::vector<std::string> options = {
      "-select_streams", "V:0", "-of", "default=noprint_wrappers=1", "-show_entries", kEntries};
  if (by_decoding) options.emplace_back("-count_frames");
  std::istringstream lines(FfmpegRun("ffprobe", file, options, {}).finish());
  Stream stream;
  std::map<std::string, std::string> facts;
  std::vector<double> times;
  for (std::string line; std::getline(lines, line);) {
    // An edit list discards the packets outside the part that was kept.
    if (line.starts_with("flags=")) stream.frames += line.find('D') == std::string::npos;
    if (double time = 0; std::sscanf(line.c_str(), "pts_time=%lf", &time) == 1) {
      times.push_back(time);
    }
    const size_t equals = line.find('=');
    facts.try_emplace(line.substr(0, equals), line.substr(equals + 1));
  }
  if (std::ssize(times) < stream.frames) times.clear();  // some containers time only a few
  const auto number = [&](const char* key) { return std::atoll(facts[key].c_str()); };
  if (by_decoding) stream.frames = number("nb_read_frames");
  if (stream.frames == 0) throw Error("the file holds no frames of video.");
  if (number("width") == 0) damaged("video", "its frames have no size");
  stream.size = checked_size(number("width"), number("height"));
  if (std::abs(number("rotation")) % 180 == 90) std::swap(stream.size.width, stream.size.height);
  stream.rate = frame_rate(ratio(facts["avg_frame_rate"]), ratio(facts["r_frame_rate"]), times);
  if (stream.rate <= 0) damaged("video", "it has no frame rate");
  return stream;
}

// NumPy's linspace and round: halves go to the even neighbour.
std::vector<int64_t> sampled_frames(const Stream& stream, const Limits& limits) {
  const double rate = std::min(limits.frames_per_second, stream.rate);
  const auto frames = static_cast<double>(stream.frames);
  const int64_t count = std::max<int64_t>(1, std::llrint(frames * rate / stream.rate));
  if (count > kMostSamples) {
    throw Error("the video lasts {:.0f} seconds, but the limit is {:.0f}.", frames / stream.rate,
                kMostSamples / rate);
  }
  const double step = count > 1 ? (frames - 1) / static_cast<double>(count - 1) : 0;
  std::vector<int64_t> indices;
  for (int i = 0; i < count; ++i) indices.push_back(std::llrint(i * step));
  return indices;
}

// An expression that is true for these frames. It is a search tree, as FFmpeg limits nesting.
std::string selection(std::span<const int64_t> indices) {
  if (indices.size() > 8) {
    const size_t half = indices.size() / 2;
    return fmt::format("if(lt(n,{}),{},{})", indices[half], selection(indices.first(half)),
                       selection(indices.subspan(half)));
  }
  std::string sum = "0";
  for (const int64_t index : indices) sum += fmt::format("+eq(n,{})", index);
  return sum;
}

// The vendor cuts the milliseconds off, and does not round them.
std::string time_stamp(double seconds) {
  const auto whole = static_cast<int64_t>(seconds);
  return fmt::format("{:02}:{:02}:{:02}.{:03}", whole / 3600 % 24, whole / 60 % 60, whole % 60,
                     static_cast<int>(std::fmod(seconds, 1) * 1000));
}

// Nothing if the stream has fewer frames than it was thought to.
std::optional<Picture> decode(const File& file, const Stream& stream, const Sizing& sizing) {
  const std::vector<int64_t> indices = sampled_frames(stream, sizing.limits);
  const int chunk_frames = sizing.limits.chunk_frames;
  ClipBuilder builder(stream.size, Kind::video, sizing);
  const int64_t tokens = ceil_div(std::ssize(indices), chunk_frames) * builder.tokens();
  if (tokens > sizing.context) {
    throw Error(
        "the video takes {} tokens, but the context holds {}. Shorten it, or lower "
        "--image-max-tokens.",
        tokens, sizing.context);
  }

  // Filters that started anew where the frames change size would count them from zero again.
  const std::string filters = fmt::format("select='{}',scale={}:{}", selection(indices),
                                          stream.size.width, stream.size.height);
  FfmpegRun run("ffmpeg", file, {"-nostdin", "-reinit_filter", "0"},
                {"-map", "0:V:0", "-vf", filters, "-fps_mode", "passthrough", "-pix_fmt", "rgb24",
                 "-f", "rawvideo", "pipe:1"});
  Picture picture;
  Image frame(stream.size);
  for (size_t i = 0; i < indices.size(); ++i) {
    if (run.read({frame.row(0), frame.bytes()}) < frame.bytes()) {
      run.finish();
      return std::nullopt;
    }
    builder.add(frame);
    if (builder.frames() < chunk_frames && i + 1 < indices.size()) continue;
    const auto first = static_cast<double>(indices[i - i % chunk_frames]);
    picture.chunks.push_back({builder.finish(), time_stamp(first / stream.rate)});
  }
  return picture;
}

}  // namespace

Picture read_video(const File& file, const Sizing& sizing) {
  for (const bool by_decoding : {false, true}) {
    if (auto picture = decode(file, probe(file, by_decoding), sizing)) return std::move(*picture);
  }
  damaged("video", "some of its frames cannot be decoded");
}

}  // namespace synod::media
