// Where Q4_0, Q8_0 and INT4 keep a group's codes and scale.

namespace synod::cpu {
namespace {

struct Q4_0 {
  static constexpr int kBits = 4, kBytes = 18, kCodesAt = 2, kScaleStep = 18;
  static constexpr InputKind kInput = InputKind::lanes;
  static const std::byte* scales(const quant::Matrix& w, int64_t row) { return w.row(row); }
  SYNOD_INLINE static Floats widen(Halves bits) { return from_f16(bits); }
};

struct Q8_0 : Q4_0 {
  static constexpr int kBits = 8, kBytes = 34, kScaleStep = 34;
  static constexpr InputKind kInput = kForBytes;
};

// With its activations split into even and odd columns, its nibbles lie as Q4_0's do.
struct Int4 {
  static constexpr int kBits = 4, kBytes = 16, kCodesAt = 0, kScaleStep = 2;
  static constexpr InputKind kInput = InputKind::split_lanes;
  static const std::byte* scales(const quant::Matrix& w, int64_t row) {
    return w.scales + row * w.scale_stride;
  }
  SYNOD_INLINE static Floats widen(Halves bits) {
    return as<Floats>(__builtin_convertvector(bits, Bits) << 16);
  }
};

// Of kCount lanes, those that are kLane modulo kEvery come from the second vector.
template <int kCount, int kEvery, int kLane>
constexpr int blended(int i) {
  return i % kEvery == kLane ? kCount + i : i;
}

// Blocks are two bytes longer than a multiple of 16, so a load from 2g bytes before block g has its
// scale in word g, and blends gather eight.
template <int kStep, int kLast = 7>
SYNOD_INLINE WordQuad eight_scales(const std::byte* first) {
  static_assert(kStep % 16 == 2);
  if constexpr (kStep == 18) {
    // Or two at a time: dword i of the i-th 32 bytes has scale 2i in its low word, and dword i + 4
    // the next in its high.
    auto all = shuffle<blended<8, 4, 1>>(load<IntOctet>(first), load<IntOctet>(first + 32));
    all = shuffle<blended<8, 4, 2>>(all, load<IntOctet>(first + 64));
    all = shuffle<blended<8, 4, 3>>(all, load<IntOctet>(first + 96));
    return shuffle<blended<8, 2, 1>>(as<WordQuad>(__builtin_shufflevector(all, all, 0, 1, 2, 3)),
                                     as<WordQuad>(__builtin_shufflevector(all, all, 4, 5, 6, 7)));
  } else if constexpr (kLast == 0) {
    return load<WordQuad>(first);
  } else {
    return shuffle<blended<8, 8, kLast>>(eight_scales<kStep, kLast - 1>(first),
                                         load<WordQuad>(first + kLast * (kStep - 2)));
  }
}

// The scales of a block's first `groups` groups, and then finite numbers if those are.
template <class W>
SYNOD_INLINE Floats load_scales(const std::byte* first, int groups) {
  if (groups == kLanes) {
    if constexpr (W::kScaleStep == 2) {
      return W::widen(load<Halves>(first));
    } else if constexpr (kLanes == 8) {
      return W::widen(eight_scales<W::kScaleStep>(first));
    } else if constexpr (kLanes == 16) {
      return W::widen(
          __builtin_shufflevector(eight_scales<W::kScaleStep>(first),
                                  eight_scales<W::kScaleStep>(first + 8 * W::kScaleStep), 0, 1, 2,
                                  3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15));
    }
  }
  Halves bits = {};
#pragma GCC unroll 16
  for (int g = 0; g < kLanes; ++g) {
    if (g < groups) bits[g] = load<uint16_t>(first + g * W::kScaleStep);
  }
  return W::widen(bits);
}

// Calls visit.operator()<W>() if the format is one of the three.
template <class Visit>
std::optional<MatrixKernels> for_stored(const quant::Format& format, const Visit& visit) {
  if (&format == &quant::kQ4_0) return visit.template operator()<Q4_0>();
  if (&format == &quant::kQ8_0) return visit.template operator()<Q8_0>();
  if (&format == &quant::kInt4) return visit.template operator()<Int4>();
  return std::nullopt;
}

}  // namespace
}  // namespace synod::cpu
