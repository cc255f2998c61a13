// A layer's feed-forward block: one gated network, or a mixture of them.
#pragma once

#include "models/decoder.h"

namespace synod {

std::unique_ptr<FeedForwardBlock> load_dense_feed_forward(Loader& loader, int layer, int hidden);

struct MixtureSpec {
  int hidden;
  int experts;
  int width;
  int64_t shared_width = 0;  // of the expert that every token uses, if there is one
  Routing routing;           // all but the bias
  // The vendor's names inside a layer.
  std::string block = "mlp";
  std::string bias;  // inside the block; empty if there is none
  std::string gate = "gate_proj";
  std::string up = "up_proj";
  std::string down = "down_proj";
};

// Reads how many experts a token uses, and checks that `choices` are enough.
int read_top_k(const Config& config, int choices);
void expect_sigmoid_routing(const Config& config);

std::unique_ptr<FeedForwardBlock> load_mixture(Loader& loader, int layer, const MixtureSpec& spec);

}  // namespace synod
