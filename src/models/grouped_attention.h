// Attention in which groups of query heads share a key and value head.
#pragma once

#include "models/decoder.h"

namespace synod {

enum class QkNorm { none, each_head, all_heads };

struct GroupedAttentionSpec {
  DecoderSizes sizes;
  int heads;
  int kv_heads;
  int head_dim;
  int rotated_dims;
  QkNorm norm;
  Pairing pairing;
};

GroupedAttentionSpec read_grouped_attention(const Config& config, const DecoderSizes& sizes,
                                            QkNorm norm, Pairing pairing);

std::unique_ptr<AttentionBlock> load_grouped_attention(Loader& loader, int layer,
                                                       const GroupedAttentionSpec& spec);

}  // namespace synod
