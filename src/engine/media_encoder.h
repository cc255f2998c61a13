#pragma once

#include <chrono>
#include <list>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "engine/media_span.h"
#include "engine/plan.h"
#include "models/vision/pass.h"

namespace synod {

// Runs a vision tower over clips, and keeps the features of the latest ones on the device. It stops
// before the projector's last layer: a step applies that to the rows that it needs, straight into
// its input, so a picture that straddles steps or comes again is never copied.
class MediaEncoder {
 public:
  struct Sizes {
    int64_t batch_patches;  // a single clip may have more
    int64_t kept_tokens;
    double piece_multiply_adds = TowerPass::kPieceMultiplyAdds;
  };

  // Fills in what the tower takes and gives, for a plan whose steps have their size.
  static void add_to_plan(const Tower& tower, Plan& plan);

  MediaEncoder(Ops& ops, std::unique_ptr<const Tower> tower, const Plan& plan);
  MediaEncoder(Ops& ops, std::unique_ptr<const Tower> tower, Sizes sizes)
      : ops_(ops), tower_(std::move(tower)), sizes_(sizes) {}

  const Tower& tower() const { return *tower_; }
  // From 0 to 1. Only a clip that is ready for a step has 1.
  double progress(const media::Clip& clip) const;
  // How many clips have been through the tower.
  int64_t encoded_clips() const { return encoded_clips_; }

  // Works on those of the spans that are not ready, in order, for about `seconds`. It takes on only
  // as many as it can keep. Work that nobody asks for any more is dropped for other work. True
  // once all that it took on are ready.
  bool encode(std::span<const MediaSpan> wanted, double seconds);

  // A step calls these in order. `add` takes the tokens of a sequence from `position` on, which are
  // the step's rows from `row` on, and makes those under the spans negative.
  void begin_step() { uses_.clear(); }
  void add(std::span<const MediaSpan> media, int64_t position, std::span<int32_t> tokens,
           int64_t row);
  // Encodes whatever the step still lacks. It uses the workspace, so it precedes the step's inputs.
  void finish_encoding();
  std::span<const ProjectedRows> project();

 private:
  using Clock = std::chrono::steady_clock;
  using Digest = decltype(media::Clip::digest);

  // The features of one batch.
  struct Block {
    Block(Ops& ops, int64_t tokens, int64_t width) : features(ops.keep(tokens, width)) {}

    KeptTensor features;
    std::vector<std::pair<Digest, int64_t>> starts;

    std::optional<int64_t> start_of(const media::Clip& clip) const;
  };

  // Some tokens of a clip, and the rows of the step that they fill.
  struct Use {
    const MediaSpan* span;
    int64_t first_token;
    int64_t count;
    int64_t row;
  };

  const Block* find(const media::Clip& clip) const;
  void run(const PackedPatches::Clips& wanted, std::optional<Clock::time_point> deadline);
  void start_batch(const PackedPatches::Clips& missing, const PackedPatches::Clips& wanted);
  void make_room(int64_t tokens, const PackedPatches::Clips& wanted);
  void drop_batch();

  Ops& ops_;
  std::unique_ptr<const Tower> tower_;
  Sizes sizes_;
  std::list<Block> blocks_;    // least recently wanted first
  std::list<Block> underway_;  // the one that `pass_` fills, or none
  std::optional<TowerPass> pass_;
  int64_t encoded_clips_ = 0;

  std::vector<Use> uses_;
  std::vector<ProjectedRows> projected_;
};

}  // namespace synod
