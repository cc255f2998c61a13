// DeepSeek's multi-head latent attention: every head's keys and values are projections of one
// cached vector a token.
#pragma once

#include "models/decoder.h"

namespace synod {

struct LatentAttentionSpec {
  int hidden;
  int heads;
  int q_lora_rank;  // zero: queries come from one projection
  int kv_lora_rank;
  int nope_dim;
  int rope_dim;
  int value_dim;
  Pairing pairing;
};

LatentAttentionSpec read_latent_attention(const Config& config, const DecoderSizes& sizes);

std::unique_ptr<AttentionBlock> load_latent_attention(Loader& loader, int layer,
                                                      const LatentAttentionSpec& spec,
                                                      const Rope& rope);

}  // namespace synod
