#pragma once

#include <vector>

#include "models/vision/patches.h"

namespace synod {

// One packed batch of clips on its way through the tower, up to the projector's last layer. The
// largest image takes minutes on a small CPU, so the work comes in pieces, and the device may run
// other steps between them. A piece is a band of rows of one layer, or some heads of its attention.
class TowerPass {
 public:
  // About a tenth of a second on eight cores.
  static constexpr double kPieceMultiplyAdds = 4e10;

  // Writes each token's features, clip after clip, to `features`.
  TowerPass(Ops& ops, const Tower& tower, PackedPatches::Clips clips, Tensor features,
            double piece_multiply_adds = kPieceMultiplyAdds);

  // The most memory that a pass over this many patches takes, with its operations' own.
  static uint64_t memory_bytes(const TowerSettings& settings, int64_t patches);

  bool done() const { return next_ == pieces_.size(); }
  // From 0 to 1, by multiply-adds.
  double progress() const { return spent_ / total_; }
  // Queues the next piece, as a step of its own.
  void advance();

 private:
  enum class Stage { embed, project, attend, feed_forward, merge };

  struct Piece {
    Stage stage;
    int layer;
    int64_t first;  // rows; heads to attend; tokens to merge
    int64_t count;
    double multiply_adds;
  };

  void plan(double piece_multiply_adds);
  void embed(int64_t first, int64_t count);
  void project(const Tower::Layer& layer, int64_t first, int64_t count);
  void attend(int64_t first, int64_t count);
  void feed_forward(const Tower::Layer& layer, int64_t first, int64_t count);
  void merge(int64_t first, int64_t count);

  Ops& ops_;
  const Tower& tower_;
  const TowerSettings& settings_;
  PackedPatches patches_;
  std::vector<int32_t> runs_;
  Tensor features_;

  // A row for each patch.
  KeptTensor x_;
  KeptTensor angles_;
  KeptTensor qkv_;
  KeptTensor attended_;

  std::vector<Piece> pieces_;
  size_t next_ = 0;
  double spent_ = 0;
  double total_ = 0;
};

}  // namespace synod
