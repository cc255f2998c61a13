// How often each expert is likely to be chosen from now on.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace synod {

// Each expert has a lasting rate of use and a recent one. How much either says about the future
// differs between models and texts, so it is measured: after each window of rows, the uses in it
// are regressed on the two rates. Under uniform routing both come out as saying nothing.
class Popularity {
 public:
  static constexpr int kWindowRows = 8;

  Popularity(int layers, int experts);

  // `counts` has, for each expert, how many of `rows` rows chose it.
  void record(int layer, std::span<const int32_t> counts, int64_t rows);
  // Between steps. True if that closed a window, which changes the values below.
  bool update();

  // An expert's key is layer * experts + expert.
  // For ordering experts, whether or not the order means much.
  float rank(int key) const { return lasting_[key] + kTieBreak * recent_[key] + worth(key); }
  // The uses to expect of one expert beyond those of another are the difference of their worths.
  float worth(int key) const {
    return lasting_worth_ * lasting_[key] + recent_worth_ * (recent_[key] - lasting_[key]);
  }

 private:
  static constexpr float kTieBreak = 0.1F;

  // The slope of y on x, with older samples fading.
  struct Regression {
    double xx = 0;
    double xy = 0;
    double noise = 0;  // the variance of xy if there is no relation

    void add(double sum_xx, double sum_xy, double variance_y);
    // The least that the samples bear out.
    double slope() const;
  };

  void regress();

  int experts_;
  std::vector<int64_t> rows_;  // of each layer, in this window
  std::vector<float> uses_;
  std::vector<float> lasting_;  // uses in a window
  std::vector<float> recent_;
  std::vector<float> windows_;  // that each layer has seen
  Regression on_lasting_;
  Regression on_recent_;
  float lasting_worth_ = 0;
  float recent_worth_ = 0;
};

}  // namespace synod
