#pragma once

#include <cstdint>
#include <random>
#include <span>
#include <vector>

#include "engine/penalties.h"
#include "engine/sampling_settings.h"

namespace synod {

// Chooses the tokens of one reply. A seed gives the same choices from the same logits on every
// platform: the generator is one that the C++ standard fixes, sums are of integers, and ties go to
// the lower id.
class Sampler {
 public:
  // `vocabulary` is the number of logits. Throws an Error for a bias on a token outside it.
  Sampler(SamplingSettings settings, const Tokenizer& tokenizer, int64_t vocabulary);
  Sampler(const Sampler&) = delete;
  Sampler& operator=(const Sampler&) = delete;

  // Tells the penalties of a token of the prompt or the reply.
  void accept(Token token);

  // Applies biases and penalties to `logits` in place, and draws a token, in time linear in the
  // vocabulary. Minus infinity bans a token. Throws an Error for NaN or plus infinity, and when
  // every token is banned.
  Token sample(std::span<float> logits);

 private:
  struct Candidate {
    Token token;
    float logit;
    uint64_t weight;  // its probability relative to the likeliest token's, in fixed point
  };
  static bool likelier(const Candidate& a, const Candidate& b);

  void gather_top_k(std::span<const float> logits, float floor);
  void keep_top_p();
  uint64_t total_weight() const;

  SamplingSettings settings_;
  int64_t vocabulary_;
  Penalties penalties_;
  std::mt19937_64 random_;
  std::vector<Candidate> candidates_;  // in the order of their ids
  std::vector<Candidate> ranked_;      // scratch
};

}  // namespace synod
