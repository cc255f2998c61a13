// The frame that every architecture here shares: embed, then layers of attention and feed-forward,
// each on a normalised copy of the residual, then the output head.
#pragma once

#include <functional>
#include <memory>

#include "models/model.h"
#include "models/rope.h"

namespace synod {

// What a layer's attention needs to know of the step.
struct AttentionStep {
  const RowMap& rows;
  const KvPages& cache;
  Tensor angles;
};

class AttentionBlock {
 public:
  virtual ~AttentionBlock() = default;
  virtual KvShape cache_shape() const = 0;
  // Adds its output for the normalised h to the residual x. Both are [rows, hidden].
  virtual void forward(Ops& ops, Tensor x, Tensor h, const AttentionStep& step) const = 0;
};

class FeedForwardBlock {
 public:
  virtual ~FeedForwardBlock() = default;
  virtual void forward(Ops& ops, Tensor x, Tensor h) const = 0;
};

struct Blocks {
  std::unique_ptr<AttentionBlock> attention;
  std::unique_ptr<FeedForwardBlock> feed_forward;
};

// The settings that the frame and its blocks both need.
struct DecoderSizes {
  int layers;
  int hidden;
  float eps;
};

DecoderSizes read_decoder_sizes(const Config& config);

// `blocks` loads those of one layer, given its index.
std::unique_ptr<Model> build_decoder(Loader& loader, std::string architecture,
                                     const DecoderSizes& sizes, const Rope& rope,
                                     const std::function<Blocks(int)>& blocks);

}  // namespace synod
