// The product that attention of many queries is made of.
//
// A word is what one lane multiplies at a time. On x86 it is two 16-bit integers, which go twice as
// fast as floats, and elsewhere one float. Words are kept in arrays of floats either way.
//
// Each row is scaled so that no sum can leave 32 bits. Queries and keys get a Euclidean length of
// 46,000, which bounds their dot product, and leaves a number of a 576-wide row as many bits as F16
// has. Values go up to 16,383, and a query's shares of a page add up to 131,000.

namespace synod::cpu::attention::HWY_NAMESPACE {

#if HWY_ARCH_X86 && HWY_TARGET <= HWY_SSE4

inline constexpr int kPack = 2;
using Sum = hn::Vec<Integers>;

// The words of x[0] * scales[0] and x[1] * scales[1], lane by lane.
HWY_INLINE Vector pack(const float* const (&x)[kPack], int64_t at, const Vector (&scales)[kPack]) {
  const hn::Repartition<int16_t, Floats> shorts;
  const Vector low = hn::MulAdd(load(x[0] + at), scales[0], splat(kRounder));
  const Vector high = hn::MulAdd(load(x[1] + at), scales[1], splat(kRounder));
  const Sum raised = hn::ShiftLeft<16>(hn::BitCast(kIntegers, high));
  return hn::BitCast(kFloats, hn::OddEven(hn::BitCast(shorts, raised), hn::BitCast(shorts, low)));
}

HWY_INLINE Sum no_sum() { return hn::Zero(kIntegers); }
HWY_INLINE Vector floats_of(Sum sum) { return hn::ConvertTo(kFloats, sum); }

// In assembly because GCC, given the intrinsics, copies or spills the sums in every round.
HWY_INLINE void add_product(Sum& sum, Vector a, Vector b) {
  auto raw = sum.raw;
#if HWY_TARGET == HWY_AVX3_DL
  asm("vpdpwssd %2, %1, %0" : "+v"(raw) : "v"(a.raw), "v"(b.raw));
#elif HWY_TARGET <= HWY_AVX2
  decltype(raw) product;
  asm("vpmaddwd %3, %2, %1\n\tvpaddd %1, %0, %0"
      : "+v"(raw), "=&v"(product)
      : "v"(a.raw), "v"(b.raw));
#else
  raw = _mm_add_epi32(raw, _mm_madd_epi16(_mm_castps_si128(a.raw), _mm_castps_si128(b.raw)));
#endif
  sum.raw = raw;
}

#else

inline constexpr int kPack = 1;
using Sum = Vector;

HWY_INLINE Vector pack(const float* const (&x)[kPack], int64_t at, const Vector (&scales)[kPack]) {
  return load(x[0] + at) * scales[0];
}

HWY_INLINE Sum no_sum() { return splat(0); }
HWY_INLINE Vector floats_of(Sum sum) { return sum; }
HWY_INLINE void add_product(Sum& sum, Vector a, Vector b) { sum = hn::MulAdd(a, b, sum); }

#endif

inline constexpr float kLargestShort = 32767;
inline constexpr float kKeyLength = 46000;
inline constexpr float kLargestValue = 16383;
inline constexpr float kShareTotal = 131000;
// Keeps the reciprocal of a row of zeros finite.
inline constexpr float kLeastUnit = 1e-18F;

// Packs a query or key of `dim` floats, whose word j holds numbers j and j + dim / 2. Returns what
// 1 then stands for.
HWY_INLINE float pack_key(const float* x, int dim, float* words) {
  Vector squares[2] = {splat(0), splat(0)};
  Vector largest = splat(0);
  for (int64_t d = 0; d < dim; d += 2 * kLanes) {
    const Vector a = load(x + d);
    const Vector b = load(x + d + kLanes);
    squares[0] = hn::MulAdd(a, a, squares[0]);
    squares[1] = hn::MulAdd(b, b, squares[1]);
    largest = hn::Max(largest, hn::Max(hn::Abs(a), hn::Abs(b)));
  }
  const float length = hn::GetLane(hn::Sqrt(hn::SumOfLanes(kFloats, squares[0] + squares[1])));
  const float unit =
      std::max(length * (1 / kKeyLength), lane_max(largest) * (1 / kLargestShort)) + kLeastUnit;
  const float* parts[kPack];
  Vector scales[kPack];
  for (int p = 0; p < kPack; ++p) {
    parts[p] = x + p * dim / kPack;
    scales[p] = splat(1 / unit);
  }
  for (int64_t j = 0; j < dim / kPack; j += kLanes) store(words + j, pack(parts, j, scales));
  return unit;
}

// Packs kPack rows of values, whose word d holds number d of each.
HWY_INLINE void pack_values(const float* const (&rows)[kPack], int dim, float* words,
                            float* units) {
  Vector scales[kPack];
  for (int p = 0; p < kPack; ++p) {
    Vector largest = splat(0);
    Vector sum = splat(0);  // to pass a NaN on
    for (int64_t d = 0; d < dim; d += 2 * kLanes) {
      const Vector a = load(rows[p] + d);
      const Vector b = load(rows[p] + d + kLanes);
      largest = hn::Max(largest, hn::Max(hn::Abs(a), hn::Abs(b)));
      sum = sum + (a + b);
    }
    units[p] = hn::AllFalse(kFloats, hn::IsNaN(sum))
                   ? lane_max(largest) * (1 / kLargestValue) + kLeastUnit
                   : NAN;
    scales[p] = splat(1 / units[p]);
  }
  for (int64_t d = 0; d < dim; d += kLanes) store(words + d, pack(rows, d, scales));
}

inline constexpr int kDepthStep = 2;

// sum[m][lane] = Σ over k < depth of a[m * a_row + k * a_step] · b[k][lane], and then
//   for scores:  c[m][lane] = sum * b_units[lane] * factors[m]
//   otherwise:   c[m][lane] = sum * b_units[lane] + c[m][lane] * factors[lane]
struct WordProduct {
  const float* a;
  int64_t a_row;
  int64_t a_step;
  int rows;   // even
  int depth;  // a multiple of kDepthStep
  const float* b;
  const float* b_units;
  const float* factors;
  float* c;
  int64_t c_stride;
};

template <bool kScores, int kRows, int kVectors>
HWY_NOINLINE void multiply_tile(const WordProduct& product, int64_t first) {
  Sum sums[kRows][kVectors];
#pragma GCC unroll 24
  for (int i = 0; i < kRows * kVectors; ++i) sums[i / kVectors][i % kVectors] = no_sum();
  const int64_t a_row = kScores ? product.a_row : 1;
  const int64_t a_step = kScores ? 1 : product.a_step;
  const float* a = product.a + first * a_row;
  const float* b = product.b;
  const float* const end = b + kVectors * kLanes * product.depth;
  // A loop with one way in and out, or GCC keeps the sums in memory.
  do {
#pragma GCC unroll 2
    for (int k = 0; k < kDepthStep; ++k, a += a_step, b += kVectors * kLanes) {
      Vector lanes[kVectors];
#pragma GCC unroll 4
      for (int v = 0; v < kVectors; ++v) lanes[v] = load(b + v * kLanes);
#pragma GCC unroll 6
      for (int m = 0; m < kRows; ++m) {
        const Vector word = splat(a[m * a_row]);
#pragma GCC unroll 4
        for (int v = 0; v < kVectors; ++v) add_product(sums[m][v], word, lanes[v]);
      }
    }
  } while (b < end);
  float* const tile = product.c + first * product.c_stride;
  const int64_t stride = product.c_stride;
  const float* const units = product.b_units;
  const float* const factors = product.factors;
#pragma GCC unroll 24
  for (int i = 0; i < kRows * kVectors; ++i) {
    const int64_t m = i / kVectors;
    const int64_t lane = i % kVectors * kLanes;
    float* c = tile + m * stride + lane;
    const Vector sum = floats_of(sums[m][i % kVectors]) * load(units + lane);
    store(c, kScores ? sum * splat(factors[first + m])
                     : hn::MulAdd(load(c), load(factors + lane), sum));
  }
}

// For kVectors vectors of lanes. Bound by multiply-adds.
template <bool kScores, int kVectors>
void multiply(const WordProduct& product, Prefetch& ahead) {
  int first = 0;
  for (; first + kTileRows <= product.rows; first += kTileRows) {
    ahead.advance();
    multiply_tile<kScores, kTileRows, kVectors>(product, first);
  }
  if (product.rows - first == 4) multiply_tile<kScores, 4, kVectors>(product, first);
  if (product.rows - first == 2) multiply_tile<kScores, 2, kVectors>(product, first);
}

}  // namespace synod::cpu::attention::HWY_NAMESPACE
