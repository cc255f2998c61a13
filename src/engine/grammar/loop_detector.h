#pragma once

#include <array>
#include <cstddef>

#include "base/token.h"

namespace synod::grammar {

// Notices a model that repeats itself token for token, for much longer than code or a table does.
class LoopDetector {
 public:
  static constexpr size_t kLongestPeriod = 1024;
  static constexpr size_t kFewestTokens = 2048;
  static constexpr size_t kFewestRounds = 8;

  // Returns whether the tokens so far end in a loop.
  bool add(Token token) {
    bool looping = false;
    for (size_t period = 1; period <= kLongestPeriod && period <= count_; ++period) {
      size_t& run = runs_[period - 1];
      run = recent_[(count_ - period) % kLongestPeriod] == token ? run + 1 : 0;
      looping |= run + period >= kFewestTokens && run + period >= kFewestRounds * period;
    }
    recent_[count_++ % kLongestPeriod] = token;
    return looping;
  }

 private:
  size_t count_ = 0;
  std::array<Token, kLongestPeriod> recent_{};
  std::array<size_t, kLongestPeriod> runs_{};  // how many tokens equal the one a period before
};

}  // namespace synod::grammar
