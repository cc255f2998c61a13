// Everything that a back end computes. An operation is plain data, so it can be queued or recorded.
#pragma once

#include <variant>

#include "ops/tensor.h"

namespace synod {

enum class Scoring { sigmoid, softmax };

struct Routing {
  Scoring scoring = Scoring::sigmoid;
  int top_k = 0;
  Tensor bias;     // [1, experts] or empty. It sways the choice, not the weights.
  int groups = 1;  // experts come from the `top_groups` groups whose two best scores sum highest
  int top_groups = 1;
  bool normalize = false;  // the chosen scores are divided by their sum
  float scale = 1;
};

// Which two of a head's rotated values form pair i.
enum class Pairing {
  adjacent,  // 2i and 2i + 1
  halves,    // i and i + pairs
};

// The three projections of down · (silu(gate · x) ⊙ (up · x)), for one network or each expert.
struct GatedWeights {
  Weight gate;
  Weight up;
  Weight down;
};

// How each head reads the cached latent vector.
struct LatentWeights {
  Weight keys;    // for each head [rank, nope_dim]: its key projection, transposed
  Weight values;  // for each head [value_dim, rank]
};

namespace op {

// out[r] = table[tokens[r]]
struct Embed {
  Tensor out;
  Weight table;
  Indices tokens;
};

// out[r] = x[rows[r]]
struct Gather {
  Tensor out;
  Tensor x;
  Indices rows;
};

// out = weight ⊙ x / sqrt(mean(x²) + eps) over each run of weight.cols values. `out` may be `x`.
struct RmsNorm {
  Tensor out;
  Tensor x;
  Tensor weight;
  float eps;
};

// out = weight · x, or out += weight · x. The matrices' outputs lie side by side.
struct Linear {
  Tensor out;
  Tensor x;
  Weight weight;
  bool add;
};

// out += the gated network of x
struct FeedForward {
  Tensor out;
  Tensor x;
  GatedWeights weights;
};

// Chooses each row's experts, best first; of equal scores, the lower index.
struct Route {
  Routes routes;
  Tensor logits;
  Routing routing;
};

// out[r] += sum over k of routes.weights[r, k] * (expert routes.experts[r, k] of x[r])
struct Experts {
  Tensor out;
  Tensor x;
  Routes routes;
  GatedWeights weights;
};

// out[r] = scale * [cos(a) | sin(a)], where a = positions[r] * frequencies
struct RopeAngles {
  Tensor out;
  Indices positions;
  Tensor frequencies;
  float scale;
};

// In each run of head_dim values, turns the angles.cols values from `offset` on, in place.
struct Rope {
  Tensor x;
  Tensor angles;
  int head_dim;
  int offset;
  Pairing pairing;
};

// Caches k and v, then lets each row attend to its sequence up to itself. Consecutive query heads
// share a cached head.
struct Attention {
  Tensor out;
  Tensor q;
  Tensor k;
  Tensor v;
  KvPages cache;
  RowMap rows;
  float scale;
};

// The same over a latent cache. A row of `latent` is [c | rotated key], a head of q is
// [nope | rotated], and head h has the key [keys_hᵀ · c | rotated key] and the value values_h · c.
struct LatentAttention {
  Tensor out;
  Tensor q;
  Tensor latent;
  LatentWeights weights;
  KvPages cache;
  RowMap rows;
  float scale;
};

}  // namespace op

using Operation =
    std::variant<op::Embed, op::Gather, op::RmsNorm, op::Linear, op::FeedForward, op::Route,
                 op::Experts, op::RopeAngles, op::Rope, op::Attention, op::LatentAttention>;

}  // namespace synod
