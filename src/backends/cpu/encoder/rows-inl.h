// Kernels that work on one row. This file has no include guard and no includes: kernels.cpp reads
// it once for each instruction set.

namespace synod::cpu::encoder::HWY_NAMESPACE {
namespace hn = hwy::HWY_NAMESPACE;

using Floats = hn::CappedTag<float, 16>;
using Vector = hn::Vec<Floats>;
inline constexpr Floats kFloats;
inline constexpr int kLanes = hn::MaxLanes(kFloats);
inline constexpr float kLog2E = std::numbers::log2e_v<float>;

HWY_INLINE Vector load(const float* from) { return hn::LoadU(kFloats, from); }
HWY_INLINE void store(float* to, Vector x) { hn::StoreU(x, kFloats, to); }
HWY_INLINE Vector splat(float x) { return hn::Set(kFloats, x); }
HWY_INLINE float lane_sum(Vector x) { return hn::GetLane(hn::SumOfLanes(kFloats, x)); }

// With the highest power's coefficient first.
template <class... Rest>
HWY_INLINE Vector polynomial(Vector x, float highest, Rest... rest) {
  Vector sum = splat(highest);
  ((sum = hn::MulAdd(sum, x, splat(rest))), ...);
  return sum;
}

// 2^x for x <= 0, within 3e-7. It stops at 2^-60, since some processors crawl on subnormals.
HWY_INLINE Vector power_of_two(Vector x) {
  const hn::RebindToSigned<Floats> integers;
  // Adding this rounds to an integer, and leaves that with an exponent's bias in the lowest bits.
  const Vector rounder = splat(0x1.8p23F + 127);
  x = hn::Max(splat(-60), x);
  const Vector rounded = x + rounder;
  const Vector whole = hn::BitCast(kFloats, hn::ShiftLeft<23>(hn::BitCast(integers, rounded)));
  return whole * polynomial(x - (rounded - rounder), 1.3276472e-3F, 9.6755413e-3F, 5.5507133e-2F,
                            0.24022120F, 0.69314697F, 1.0000001F);
}

// Replaces x by x * P(x), where tail(|x|) is the chance 1 - P(|x|) of a symmetric distribution.
template <class Tail>
HWY_INLINE void gate_by_chance(float* x, int64_t count, const Tail& tail) {
  const auto gate = [&](float* at) HWY_ATTR {
    const Vector value = load(at);
    const Vector chance = tail(hn::Abs(value));
    store(at, value * hn::IfThenElse(hn::Lt(value, splat(0)), chance, splat(1) - chance));
  };
  int64_t i = 0;
  for (; i + kLanes <= count; i += kLanes) gate(x + i);
  if (i == count) return;
  float last[kLanes] = {};
  std::copy(x + i, x + count, last);
  gate(last);
  std::copy_n(last, count - i, x + i);
}

// erfc is Abramowitz and Stegun's 7.1.26, which is within 1.5e-7.
inline void gelu(float* values, int64_t count) {
  gate_by_chance(values, count, [](Vector x) HWY_ATTR {
    const Vector t =
        splat(1) / hn::MulAdd(x, splat(0.3275911F / std::numbers::sqrt2_v<float>), splat(1));
    return splat(0.5F) * t * power_of_two(x * x * splat(-kLog2E / 2)) *
           polynomial(t, 1.061405429F, -1.453152027F, 1.421413741F, -0.284496736F, 0.254829592F);
  });
}

// (1 + tanh(y)) / 2 is the logistic function of 2y.
inline void gelu_tanh(float* values, int64_t count) {
  constexpr float kSlope =
      -2 * kLog2E * std::numbers::sqrt2_v<float> * std::numbers::inv_sqrtpi_v<float>;
  gate_by_chance(values, count, [](Vector x) HWY_ATTR {
    const Vector odds = power_of_two(x * polynomial(x * x, 0.044715F * kSlope, kSlope));
    return odds / (splat(1) + odds);
  });
}

inline void layer_norm(float* out, const float* x, const float* weight, const float* bias,
                       float eps, int64_t count) {
  const int64_t whole = count / kLanes * kLanes;
  Vector sums = splat(0);
  for (int64_t i = 0; i < whole; i += kLanes) sums = sums + load(x + i);
  float sum = lane_sum(sums);
  for (int64_t i = whole; i < count; ++i) sum += x[i];
  const float mean = sum / static_cast<float>(count);

  sums = splat(0);
  for (int64_t i = 0; i < whole; i += kLanes) {
    const Vector centred = load(x + i) - splat(mean);
    sums = hn::MulAdd(centred, centred, sums);
  }
  sum = lane_sum(sums);
  for (int64_t i = whole; i < count; ++i) sum += (x[i] - mean) * (x[i] - mean);
  const float scale = 1 / std::sqrt(sum / static_cast<float>(count) + eps);

  for (int64_t i = 0; i < whole; i += kLanes) {
    const Vector normal = (load(x + i) - splat(mean)) * splat(scale);
    store(out + i, hn::MulAdd(normal, load(weight + i), load(bias + i)));
  }
  for (int64_t i = whole; i < count; ++i) out[i] = (x[i] - mean) * scale * weight[i] + bias[i];
}

}  // namespace synod::cpu::encoder::HWY_NAMESPACE
