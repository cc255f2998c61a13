#include "experts/popularity.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace synod {
namespace {

// All in windows: what each rate averages over, and how long its effect is taken to last.
constexpr float kLastingMemory = 32;
constexpr float kRecentMemory = 3;
constexpr double kLastingHorizon = 16;
constexpr double kRecentHorizon = 2;
// A prompt says less about its reply than its length suggests.
constexpr float kLongestWindow = 8;
constexpr double kFade = 0.95;

}  // namespace

void Popularity::Regression::add(double sum_xx, double sum_xy, double variance_y) {
  xx = kFade * xx + sum_xx;
  xy = kFade * xy + sum_xy;
  noise = kFade * kFade * noise + sum_xx * variance_y;
}

double Popularity::Regression::slope() const {
  return xx > 0 ? std::clamp((xy - 2 * std::sqrt(noise)) / xx, 0.0, 1.0) : 0;
}

Popularity::Popularity(int layers, int experts)
    : experts_(experts),
      rows_(layers),
      uses_(static_cast<size_t>(layers) * experts),
      lasting_(uses_.size()),
      recent_(uses_.size()),
      windows_(layers) {}

void Popularity::record(int layer, std::span<const int32_t> counts, int64_t rows) {
  rows_[layer] += rows;
  float* uses = &uses_[static_cast<size_t>(layer) * experts_];
  for (int e = 0; e < experts_; ++e) uses[e] += static_cast<float>(counts[e]);
}

bool Popularity::update() {
  const int64_t most_rows = rows_.empty() ? 0 : std::ranges::max(rows_);
  if (most_rows < kWindowRows) return false;
  if (static_cast<float>(most_rows) <= kLongestWindow * kWindowRows) regress();
  for (size_t layer = 0; layer < rows_.size(); ++layer) {
    if (rows_[layer] == 0) continue;
    const float length = static_cast<float>(rows_[layer]) / kWindowRows;
    const float weight = std::min(length, kLongestWindow);
    windows_[layer] += weight;
    const float lasting = weight / std::min(windows_[layer], kLastingMemory);
    const float recent = std::min(1.0F, weight / std::min(windows_[layer], kRecentMemory));
    for (size_t key = layer * experts_; key < (layer + 1) * experts_; ++key) {
      const float rate = uses_[key] / length;
      lasting_[key] += lasting * (rate - lasting_[key]);
      recent_[key] += recent * (rate - recent_[key]);
      uses_[key] = 0;
    }
    rows_[layer] = 0;
  }
  return true;
}

// The recent rate enters as its difference from the lasting one, and explains what that leaves.
void Popularity::regress() {
  double count = 0;
  double yy = 0;
  double ll = 0;
  double ly = 0;
  double rr = 0;
  double ry = 0;
  const auto slope = static_cast<float>(on_lasting_.slope());
  for (size_t layer = 0; layer < rows_.size(); ++layer) {
    if (rows_[layer] == 0 || windows_[layer] == 0) continue;
    const size_t first = layer * experts_;
    const float length = static_cast<float>(rows_[layer]) / kWindowRows;
    const float mean = std::accumulate(&uses_[first], &uses_[first] + experts_, 0.0F) / length /
                       static_cast<float>(experts_);
    for (size_t key = first; key < first + experts_; ++key) {
      const float y = uses_[key] / length - mean;
      const float lasting = lasting_[key] - mean;
      const float recent = recent_[key] - lasting_[key];
      yy += y * y;
      ll += lasting * lasting;
      ly += lasting * y;
      rr += recent * recent;
      ry += recent * (y - slope * lasting);
    }
    count += experts_;
  }
  if (count == 0) return;
  on_lasting_.add(ll, ly, yy / count);
  on_recent_.add(rr, ry, yy / count);
  lasting_worth_ = static_cast<float>(kLastingHorizon * on_lasting_.slope());
  recent_worth_ = static_cast<float>(kRecentHorizon * on_recent_.slope());
}

}  // namespace synod
