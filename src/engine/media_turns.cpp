#include "engine/media_turns.h"

#include <algorithm>
#include <functional>
#include <utility>

#include "engine/media_encoder.h"

namespace synod {
namespace {

constexpr double kShortestTurn = 0.05;
// Like the longest step, this is how long a newcomer or a disconnect may go unnoticed.
constexpr double kLongestTurn = 15;

// A job, and its pictures that the next step may reach.
struct Reader {
  Job* job;
  int64_t* rows;
  std::span<const MediaSpan> pictures;
  bool waited = false;

  bool inside_picture() const { return pictures.front().first < job->held(); }
};

std::span<const MediaSpan> overlapping(std::span<const MediaSpan> media, int64_t first,
                                       int64_t count) {
  const auto begin =
      std::ranges::find_if(media, [&](const MediaSpan& span) { return span.end() > first; });
  return {begin, std::find_if(begin, media.end(),
                              [&](const MediaSpan& span) { return span.first >= first + count; })};
}

double progress_of(const MediaEncoder& encoder, std::span<const MediaSpan> pictures) {
  double done = 0;
  double all = 0;
  for (const MediaSpan& span : pictures) {
    done += static_cast<double>(span.rows) * encoder.progress(*span.clip);
    all += static_cast<double>(span.rows);
  }
  return done / all;
}

}  // namespace

void MediaTurns::take_turn(std::span<Job* const> jobs, std::span<int64_t> rows) {
  if (!encoder_) return;
  const auto interrupted = std::exchange(interrupted_, std::nullopt);
  std::vector<Reader> readers;
  for (size_t i = 0; i < jobs.size(); ++i) {
    jobs[i]->note_encoding(std::nullopt, 0);
    if (rows[i] == 0) continue;
    const auto pictures =
        overlapping(jobs[i]->media(), jobs[i]->held(), std::min(rows[i], step_rows_));
    if (!pictures.empty()) readers.push_back({jobs[i], &rows[i], pictures});
  }
  if (readers.empty()) return;

  // The encoder keeps the first ones for certain, so those are the half-read ones.
  std::stable_partition(readers.begin(), readers.end(), std::mem_fn(&Reader::inside_picture));
  std::vector<MediaSpan> wanted;
  for (const Reader& reader : readers) {
    wanted.insert(wanted.end(), reader.pictures.begin(), reader.pictures.end());
  }
  const auto ready = [&](const MediaSpan& span) { return encoder_->progress(*span.clip) == 1; };
  for (Reader& reader : readers) reader.waited = !std::ranges::all_of(reader.pictures, ready);

  const auto start = Clock::now();
  const auto seconds_since = [](Clock::time_point then) {
    return std::chrono::duration<double>(Clock::now() - then).count();
  };
  try {
    const double turn = seconds_since(interrupted.value_or(start));
    if (!encoder_->encode(wanted, std::clamp(turn, kShortestTurn, kLongestTurn))) {
      interrupted_ = Clock::now();
    }
  } catch (const std::exception& error) {
    for (const Reader& reader : readers) {
      if (reader.waited) reader.job->end(StopReason::failed, error.what());
    }
  }

  const double seconds = seconds_since(start);
  for (const auto& [job, count, pictures, waited] : readers) {
    const auto missing = std::ranges::find_if_not(pictures, ready);
    const bool waits = missing != pictures.end();
    job->note_encoding(waits ? std::optional(progress_of(*encoder_, pictures)) : std::nullopt,
                       waited ? seconds : 0);
    if (!waits) continue;
    // One step for text and pictures reads the experts once, so the text waits too, unless the
    // encoder has no room until it has been read.
    *count = interrupted_ || job->ended() ? 0 : std::max<int64_t>(0, missing->first - job->held());
  }
}

}  // namespace synod
