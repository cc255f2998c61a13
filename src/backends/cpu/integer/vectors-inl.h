// Vectors of kLanes, and their shuffles, in the compiler's own portable terms.

namespace synod::cpu {
namespace {

using Ints = int32_t __attribute__((vector_size(4 * kLanes)));
using Bits = uint32_t __attribute__((vector_size(4 * kLanes)));
using Floats = float __attribute__((vector_size(4 * kLanes)));
using Words = uint16_t __attribute__((vector_size(4 * kLanes)));
using Halves = uint16_t __attribute__((vector_size(2 * kLanes)));

// 16 bytes, on every set.
using IntQuad = int32_t __attribute__((vector_size(16)));
using FloatQuad = float __attribute__((vector_size(16)));
using WordQuad = uint16_t __attribute__((vector_size(16)));
using ByteQuad = uint8_t __attribute__((vector_size(16)));
using IntOctet = int32_t __attribute__((vector_size(32)));

inline constexpr int kGroup = Int8Block::kGroup;
inline constexpr int kSteps = kGroup / 4;
inline constexpr int kBlockCols = kLanes * kGroup;

template <class V>
SYNOD_INLINE V load(const void* from) {
  V value;
  __builtin_memcpy(&value, from, sizeof(V));
  return value;
}

template <class V>
SYNOD_INLINE void store(void* to, V value) {
  __builtin_memcpy(to, &value, sizeof(V));
}

template <class To, class From>
SYNOD_INLINE To as(From value) {
  return reinterpret_cast<To>(value);
}

SYNOD_INLINE Floats to_floats(Ints x) { return __builtin_convertvector(x, Floats); }

template <auto kSource, class V, int... kLane>
SYNOD_INLINE V shuffle(V a, V b, std::integer_sequence<int, kLane...>) {
  return __builtin_shufflevector(a, b, kSource(kLane)...);
}

// Lane i becomes lane kSource(i) of a and b laid end to end.
template <auto kSource, class V>
SYNOD_INLINE V shuffle(V a, V b) {
  return shuffle<kSource>(a, b, std::make_integer_sequence<int, sizeof(V) / sizeof(a[0])>());
}

// Within each run of kRun lanes, pieces of kWidth from a and b in turn, out of one half of the run.
template <int kRun, int kWidth, int kHalf>
constexpr int interleaved(int i) {
  const int piece = i % kRun / kWidth;
  return piece % 2 * kLanes + i / kRun * kRun + kHalf * kRun / 2 + piece / 2 * kWidth + i % kWidth;
}

// Every second piece of kWidth lanes.
template <int kWidth, int kFirst>
constexpr int alternate(int i) {
  return (i / kWidth * 2 + kFirst) * kWidth + i % kWidth;
}

// Within each four lanes, lane j of v[i] becomes lane i of v[j].
SYNOD_INLINE void transpose_fours(Ints v[4]) {
  const Ints low01 = shuffle<interleaved<4, 1, 0>>(v[0], v[1]);
  const Ints low23 = shuffle<interleaved<4, 1, 0>>(v[2], v[3]);
  const Ints high01 = shuffle<interleaved<4, 1, 1>>(v[0], v[1]);
  const Ints high23 = shuffle<interleaved<4, 1, 1>>(v[2], v[3]);
  v[0] = shuffle<interleaved<4, 2, 0>>(low01, low23);
  v[1] = shuffle<interleaved<4, 2, 1>>(low01, low23);
  v[2] = shuffle<interleaved<4, 2, 0>>(high01, high23);
  v[3] = shuffle<interleaved<4, 2, 1>>(high01, high23);
}

template <int kWidth>
SYNOD_INLINE Floats add_halves(Floats a, Floats b) {
  return as<Floats>(shuffle<interleaved<4, kWidth, 0>>(as<Ints>(a), as<Ints>(b))) +
         as<Floats>(shuffle<interleaved<4, kWidth, 1>>(as<Ints>(a), as<Ints>(b)));
}

template <int kDistance>
constexpr int opposite(int i) {
  return i ^ kDistance;
}

// The sum of each vector's lanes, in the same order of additions for all four.
SYNOD_INLINE FloatQuad lane_sums(Floats a, Floats b, Floats c, Floats d) {
  Floats sums = add_halves<2>(add_halves<1>(a, b), add_halves<1>(c, d));
  if constexpr (kLanes > 8) sums += shuffle<opposite<8 % kLanes>>(sums, sums);
  if constexpr (kLanes > 4) sums += shuffle<opposite<4 % kLanes>>(sums, sums);
  return __builtin_shufflevector(sums, sums, 0, 1, 2, 3);
}

}  // namespace
}  // namespace synod::cpu
