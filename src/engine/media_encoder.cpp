#include "engine/media_encoder.h"

#include <algorithm>
#include <numeric>

namespace synod {
namespace {

// Twelve full-HD screenshots, in 604 MB.
constexpr int64_t kRememberedTokens = 32768;

bool holds(const PackedPatches::Clips& clips, const media::Clip& clip) {
  return std::ranges::any_of(clips, [&](const auto& held) { return held->digest == clip.digest; });
}

MediaEncoder::Sizes choose_sizes(const TowerSettings& settings, const Plan& plan) {
  const media::Limits& limits = settings.limits;
  // Padding takes a picture somewhat past its limit.
  const auto padded = [](int64_t patches) { return patches + patches / 8; };
  const int64_t largest = padded(std::max(limits.image_patches, limits.frame_patches));
  // A step may start in one large picture and end in another.
  const int64_t needed = plan.step_rows + 2 * largest / settings.patches_per_token();
  // A GPU's memory is better spent on experts: it encodes a picture again in a moment.
  return {.batch_patches =
              std::max(largest, padded(int64_t{limits.frame_patches} * limits.chunk_frames)),
          .kept_tokens = plan.placement ? needed : std::max(needed, kRememberedTokens)};
}

}  // namespace

void MediaEncoder::add_to_plan(const Tower& tower, Plan& plan) {
  const Sizes sizes = choose_sizes(tower.settings, plan);
  plan.vision = tower.settings.limits;
  plan.media_token = tower.media_token;
  plan.vision_work_bytes = TowerPass::memory_bytes(tower.settings, sizes.batch_patches) +
                           sizes.kept_tokens * tower.settings.feature_width() * sizeof(float);
  plan.workspace_bytes += plan.vision_work_bytes;
}

MediaEncoder::MediaEncoder(Ops& ops, std::unique_ptr<const Tower> tower, const Plan& plan)
    : ops_(ops), tower_(std::move(tower)), sizes_(choose_sizes(tower_->settings, plan)) {}

std::optional<int64_t> MediaEncoder::Block::start_of(const media::Clip& clip) const {
  for (const auto& [digest, start] : starts) {
    if (digest == clip.digest) return start;
  }
  return std::nullopt;
}

const MediaEncoder::Block* MediaEncoder::find(const media::Clip& clip) const {
  for (const Block& block : blocks_) {
    if (block.start_of(clip)) return &block;
  }
  return nullptr;
}

double MediaEncoder::progress(const media::Clip& clip) const {
  if (find(clip)) return 1;
  return pass_ && underway_.front().start_of(clip) ? pass_->progress() : 0;
}

bool MediaEncoder::encode(std::span<const MediaSpan> wanted, double seconds) {
  PackedPatches::Clips clips;
  int64_t tokens = 0;
  for (const MediaSpan& span : wanted) {
    if (holds(clips, *span.clip)) continue;
    tokens += span.rows;
    if (tokens > sizes_.kept_tokens && !clips.empty()) break;
    clips.push_back(span.clip);
  }
  run(clips, Clock::now() + std::chrono::duration_cast<Clock::duration>(
                                std::chrono::duration<double>(seconds)));
  return std::ranges::all_of(clips, [&](const auto& clip) { return find(*clip) != nullptr; });
}

void MediaEncoder::run(const PackedPatches::Clips& wanted,
                       std::optional<Clock::time_point> deadline) {
  PackedPatches::Clips missing;
  for (const auto& clip : wanted) {
    const auto block = std::ranges::find_if(
        blocks_, [&](const Block& each) { return each.start_of(*clip).has_value(); });
    if (block == blocks_.end()) {
      missing.push_back(clip);
    } else {
      blocks_.splice(blocks_.end(), blocks_, block);
    }
  }

  const auto underway = [&](const auto& clip) {
    return pass_ && underway_.front().start_of(*clip);
  };
  try {
    while (!missing.empty()) {
      if (std::ranges::none_of(missing, underway)) start_batch(missing, wanted);
      pass_->advance();
      // Waiting for the device makes the clock tell its time, and not that of queueing.
      float any = 0;
      if (deadline) ops_.read({underway_.front().features.address, 1, 1, 1}, {&any, 1});
      if (pass_->done()) {
        std::erase_if(missing, underway);
        encoded_clips_ += std::ssize(underway_.front().starts);
        blocks_.splice(blocks_.end(), underway_);
        pass_.reset();
      }
      if (deadline && Clock::now() >= *deadline) return;
    }
  } catch (...) {
    drop_batch();
    throw;
  }
}

void MediaEncoder::drop_batch() {
  pass_.reset();
  underway_.clear();
}

void MediaEncoder::start_batch(const PackedPatches::Clips& missing,
                               const PackedPatches::Clips& wanted) {
  drop_batch();
  const TowerSettings& settings = tower_->settings;
  PackedPatches::Clips batch;
  std::vector<std::pair<Digest, int64_t>> starts;
  int64_t tokens = 0;
  int64_t patches = 0;
  for (const auto& clip : missing) {
    const int64_t count = clip->tokens(settings.limits);
    patches += count * clip->frames * settings.patches_per_token();
    if (patches > sizes_.batch_patches && !batch.empty()) break;
    batch.push_back(clip);
    starts.emplace_back(clip->digest, tokens);
    tokens += count;
  }
  make_room(tokens, wanted);
  Block& block = underway_.emplace_back(ops_, tokens, settings.feature_width());
  block.starts = std::move(starts);
  pass_.emplace(ops_, *tower_, std::move(batch), block.features, sizes_.piece_multiply_adds);
}

// A block stays whole while any of its clips is wanted, even if that passes the bound.
void MediaEncoder::make_room(int64_t tokens, const PackedPatches::Clips& wanted) {
  for (const Block& block : blocks_) tokens += block.features.rows;
  for (auto block = blocks_.begin(); block != blocks_.end() && tokens > sizes_.kept_tokens;) {
    const auto in_block = [&](const auto& clip) { return block->start_of(*clip).has_value(); };
    if (std::ranges::any_of(wanted, in_block)) {
      ++block;
    } else {
      tokens -= block->features.rows;
      block = blocks_.erase(block);
    }
  }
}

void MediaEncoder::add(std::span<const MediaSpan> media, int64_t position,
                       std::span<int32_t> tokens, int64_t row) {
  for (const MediaSpan& span : media) {
    const int64_t first = std::max(span.first, position);
    const int64_t count = std::min(span.end(), position + std::ssize(tokens)) - first;
    if (count <= 0) continue;
    SYNOD_CHECK(span.rows == span.clip->tokens(tower_->settings.limits));
    std::ranges::fill(tokens.subspan(first - position, count), -1);
    uses_.push_back({&span, first - span.first, count, row + first - position});
  }
}

void MediaEncoder::finish_encoding() {
  PackedPatches::Clips clips;
  for (const Use& use : uses_) {
    if (!holds(clips, *use.span->clip)) clips.push_back(use.span->clip);
  }
  run(clips, std::nullopt);
}

// Features that follow each other in a block make one product, whatever text lies between them.
std::span<const ProjectedRows> MediaEncoder::project() {
  projected_.clear();
  std::vector<int32_t> rows;
  for (auto use = uses_.begin(); use != uses_.end();) {
    const Block& block = *find(*use->span->clip);
    const auto place = [&](const Use& each) {
      const std::optional<int64_t> start = block.start_of(*each.span->clip);
      return start ? *start + each.first_token : -1;
    };
    const int64_t first = place(*use);
    rows.clear();
    for (; use != uses_.end() && place(*use) == first + std::ssize(rows); ++use) {
      rows.resize(rows.size() + use->count);
      std::iota(rows.end() - use->count, rows.end(), use->row);
    }
    projected_.push_back({block.features.row_range(first, std::ssize(rows)), tower_->projector_out,
                          ops_.input(rows)});
  }
  return projected_;
}

}  // namespace synod
