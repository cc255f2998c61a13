// Vectors, and the reading of cached rows. Like its neighbours, this file has no include guard and
// no includes: kernels.cpp reads it once for each instruction set.

namespace synod::cpu::attention::HWY_NAMESPACE {
namespace hn = hwy::HWY_NAMESPACE;

using Floats = hn::CappedTag<float, 16>;
using Integers = hn::RebindToSigned<Floats>;
using Vector = hn::Vec<Floats>;
inline constexpr Floats kFloats;
inline constexpr Integers kIntegers;
inline constexpr int64_t kLanes = hn::MaxLanes(kFloats);
inline constexpr int64_t kLine = 64;

// A tile of sums fills the registers but for its operands.
inline constexpr int kTileRows = 6;
inline constexpr int kTileVectors = kLanes == 16 || HWY_ARCH_ARM_A64 ? 4 : 2;

inline constexpr float kUnseen = -std::numeric_limits<float>::infinity();
// Finite, so that a query that sees none of a task's pages gets shares of zero.
inline constexpr float kNoPeak = std::numeric_limits<float>::lowest();
// Adding it to a float leaves the nearest integer in the low bits.
inline constexpr float kRounder = 0x1.8p23F;

HWY_INLINE Vector load(const float* from) { return hn::LoadU(kFloats, from); }

// From F16.
HWY_INLINE Vector load(const uint16_t* from) {
  const hn::Rebind<hwy::float16_t, Floats> halves;
  return hn::PromoteTo(kFloats, hn::LoadU(halves, reinterpret_cast<const hwy::float16_t*>(from)));
}

HWY_INLINE void store(float* to, Vector x) { hn::StoreU(x, kFloats, to); }
HWY_INLINE Vector splat(float x) { return hn::Set(kFloats, x); }
HWY_INLINE float lane_sum(Vector x) { return hn::GetLane(hn::SumOfLanes(kFloats, x)); }
HWY_INLINE float lane_max(Vector x) { return hn::GetLane(hn::MaxOfLanes(kFloats, x)); }

// 2^x for x <= 0, within 4e-6 by Taylor's series. Below 2^-60 it is zero, which keeps later
// products from being subnormal: some processors crawl on those.
HWY_INLINE Vector decay(Vector x) {
  const Vector rounded = x + splat(kRounder);
  const Vector f = x - (rounded - splat(kRounder));
  Vector y = hn::MulAdd(f, splat(1.3333558e-3F), splat(9.6181291e-3F));
  y = hn::MulAdd(f, y, splat(5.5504109e-2F));
  y = hn::MulAdd(f, y, splat(0.24022651F));
  y = hn::MulAdd(f, y, splat(0.69314718F));
  y = hn::MulAdd(f, y, splat(1));
  const auto power = hn::ShiftLeft<23>(hn::BitCast(kIntegers, rounded) + hn::Set(kIntegers, 127));
  return hn::IfThenZeroElse(hn::Lt(x, splat(-60)), y * hn::BitCast(kFloats, power));
}

inline int padded(int numbers) { return static_cast<int>(round_up(numbers, kAttentionDimStep)); }

class Scratch {
 public:
  explicit Scratch(std::span<float> memory) : left_(memory) {}

  float* take(int64_t count) {
    count = round_up(count, kLine / sizeof(float));
    SYNOD_CHECK(count <= std::ssize(left_));
    float* taken = left_.data();
    left_ = left_.subspan(count);
    return taken;
  }

  float* take_filled(int64_t count, float value) {
    float* taken = take(count);
    std::fill_n(taken, count, value);
    return taken;
  }

 private:
  std::span<float> left_;
};

// One of a task's pages.
struct Page {
  Page(const AttentionTask& task, int index, int32_t last_position)
      : first(index * kPageRows),
        rows(std::min(kPageRows, last_position + 1 - first)),
        at(task.pages[index] * task.page_bytes),
        next(task.pages[std::min(index + 1, task.end_page - 1)] * task.page_bytes) {}

  int first;  // its first position
  int rows;   // that any query sees
  int64_t at;
  int64_t next;
};

// Asks for memory a few lines at a time, so that it arrives during arithmetic.
class Prefetch {
 public:
  Prefetch() = default;
  Prefetch(const std::byte* first, int64_t bytes, int64_t calls)
      : at_(first), end_(first + bytes), lines_(ceil_div(bytes, kLine * calls)) {}

  HWY_INLINE void advance() {
    for (int64_t line = 0; line < lines_ && at_ < end_; ++line, at_ += kLine) {
      __builtin_prefetch(at_, 0, 2);
    }
  }

 private:
  const std::byte* at_ = nullptr;
  const std::byte* end_ = nullptr;
  int64_t lines_ = 0;
};

HWY_INLINE Vector block_scale(const void* block) {
  const auto bits = load_unaligned<uint16_t>(block);
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2
  const hn::Rebind<uint16_t, Floats> shorts;
  const hn::Rebind<hwy::float16_t, Floats> halves;
  return hn::PromoteTo(kFloats, hn::BitCast(halves, hn::Set(shorts, bits)));
#else
  return splat(quant::f16_to_float(bits));
#endif
}

// Writes padded(cached.numbers) floats. Rotated rows stay rotated.
HWY_INLINE void decode_row(const CachedRows& cached, const std::byte* row, float* out) {
  const float* const end = out + cached.numbers;
  if (cached.type == CacheType::f16) {
    for (const auto* from = reinterpret_cast<const uint16_t*>(row); out < end; from += kLanes) {
      store(out, load(from));
      out += kLanes;
    }
    for (int j = cached.numbers; j % kAttentionDimStep != 0; ++j) *out++ = 0;
  } else if (cached.type == CacheType::q8_0) {
    for (const auto* block = reinterpret_cast<const int8_t*>(row); out < end; block += 34) {
      const Vector scale = block_scale(block);
#pragma GCC unroll 4
      for (int64_t j = 0; j < 32; j += kLanes) {
        const auto codes = hn::LoadU(hn::Rebind<int8_t, Floats>(), block + 2 + j);
        store(out + j, hn::ConvertTo(kFloats, hn::PromoteTo(kIntegers, codes)) * scale);
      }
      out += 32;
    }
  } else {
    for (const auto* block = reinterpret_cast<const uint8_t*>(row); out < end; block += 18) {
      const Vector scale = block_scale(block);
      const Vector bias = scale * splat(-8);
#pragma GCC unroll 4
      for (int64_t j = 0; j < 16; j += kLanes) {
        const auto both =
            hn::PromoteTo(kIntegers, hn::LoadU(hn::Rebind<uint8_t, Floats>(), block + 2 + j));
        const Vector low = hn::ConvertTo(kFloats, hn::And(both, hn::Set(kIntegers, 15)));
        const Vector high = hn::ConvertTo(kFloats, hn::ShiftRight<4>(both));
        store(out + j, hn::MulAdd(low, scale, bias));
        store(out + j + 16, hn::MulAdd(high, scale, bias));
      }
      out += 32;
    }
  }
}

}  // namespace synod::cpu::attention::HWY_NAMESPACE
