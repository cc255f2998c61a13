// Products of 8-bit activations with weights in groups of 32, for any number of inputs.
//
// A block of one weight row is decoded into registers, transposed so that each lane is a group, and
// then meets every input. So one conversion and one scaling serve a whole vector of groups, nothing
// is stored unpacked, and the weights are read in the order in which they lie. The integer sums are
// exact. Bound by memory for a few inputs, and then by arithmetic: a vector of groups takes 11
// instructions with a dot product, and on AVX2 19 for nibbles and 26 for bytes.

namespace synod::cpu {
namespace {

constexpr int kMostStreams = 16;
constexpr int kMostBatch = 64;
constexpr bool kSigned = kMultiplier == Multiplier::signed_dot;
constexpr uint32_t kSigns = 0x80808080;

// 16 bytes of each group, at `step` from one another. Lane g of out[i] is group g's i-th four. Past
// the row's end, its last group again.
SYNOD_INLINE void load_transposed(const std::byte* first, int step, int groups, Ints out[4]) {
#pragma GCC unroll 4
  for (int i = 0; i < 4; ++i) {
    out[i] = load_quads([&](int q) { return first + std::min(4 * q + i, groups - 1) * step; });
  }
  transpose_fours(out);
}

// A source of weights has a Block type, `open` to point a stream at a row, `prepare` for the work
// that is best done for all streams first, and `decode`.
template <class W>
struct StoredWeights {
  struct Block {
    Ints codes[kSteps];
    Floats scales;

    SYNOD_INLINE Floats add_products(const LaneBlock& x, Floats total) const {
      constexpr int kLargest = W::kBits == 4 ? 15 << kNibbleShift : 255;
      if constexpr (kMultiplier == Multiplier::pairs) {
        const Ints sum = dot<kLargest, kSteps>(Ints{}, codes, x.values);
        return (to_floats(sum) * x.scales + as<Floats>(x.bias)) * scales + total;
      } else {
        const Ints sum = dot<kLargest, kSteps>(kSigned ? Ints{} : x.bias, codes, x.values);
        return to_floats(sum) * (scales * x.scales) + total;
      }
    }
  };

  StoredWeights(const quant::Matrix& matrix, const Product&) : w(matrix) {}

  static constexpr int64_t block_bytes() { return kLanes * W::kBytes; }

  SYNOD_INLINE void open(int s, int64_t row) {
    codes[s] = w.row(row);
    if constexpr (W::kCodesAt == 0) scales[s] = W::scales(w, row);
  }

  SYNOD_INLINE void prepare(int, int64_t, int) {}

  SYNOD_INLINE void decode(int s, int64_t block, int groups, Block& out) const {
    const std::byte* first = codes[s] + block * block_bytes();
    if constexpr (W::kCodesAt == 0) {
      const std::byte* from = scales[s] + block * kLanes * W::kScaleStep;
      __builtin_prefetch(from + kStreamAhead);
      out.scales = load_scales<W>(from, groups);
    } else {
      out.scales = load_scales<W>(first, groups);
    }
    load_transposed(first + W::kCodesAt, W::kBytes, groups, out.codes);
    if constexpr (W::kBits == 8) {
      load_transposed(first + W::kCodesAt + 16, W::kBytes, groups, out.codes + 4);
#pragma GCC unroll 8
      for (Ints& step : out.codes) step = as<Ints>(as<Bits>(step) ^ (kSigned ? 0 : kSigns));
    } else {
      constexpr uint32_t kNibbles = 0x0F0F0F0FU << kNibbleShift;
      out.scales *= 1.0F / (1 << kNibbleShift);
#pragma GCC unroll 4
      for (int i = 0; i < 4; ++i) {
        const auto both = as<Bits>(out.codes[i]);
        out.codes[i] = as<Ints>((both << kNibbleShift & kNibbles) ^ (kSigned ? kSigns : 0));
        out.codes[i + 4] =
            as<Ints>((both >> (4 - kNibbleShift) & kNibbles) ^ (kSigned ? kSigns : 0));
      }
    }
  }

  const quant::Matrix& w;
  const std::byte* codes[kMostStreams];
  const std::byte* scales[kMostStreams];
};

template <int kScaleCols, int kLargest>
struct UnpackedWeights {
  static constexpr int kParts = kGroup / kScaleCols;

  struct Block {
    Ints codes[kSteps];
    Floats scales[kParts];
    Floats offsets[kParts];  // for LaneBlock::sums

    SYNOD_INLINE Floats add_products(const LaneBlock& x, Floats total) const {
      constexpr int kEach = kSteps / kParts;
      Floats sum = to_floats(dot<kLargest, kEach>(Ints{}, codes, x.values)) * scales[0];
      total += offsets[0] * x.sums[0];
      if constexpr (kParts == 2) {
        sum += to_floats(dot<kLargest, kEach>(Ints{}, codes + kEach, x.values + kEach)) * scales[1];
        total += offsets[1] * x.sums[1];
      }
      return sum * x.scales + total;
    }
  };

  UnpackedWeights(const quant::Matrix& matrix, const Product& product)
      : w(matrix), unpack(product.codes->unpack), bytes(w.format->row_bytes(kBlockCols)) {}

  int64_t block_bytes() const { return bytes; }

  SYNOD_INLINE void open(int s, int64_t row) { rows[s] = row; }

  SYNOD_INLINE void prepare(int s, int64_t block, int groups) {
    if (groups < kLanes) {
      std::fill_n(unpacked[s].scales, kParts * kLanes, 0.0F);
      std::fill_n(unpacked[s].offsets, kParts * kLanes, 0.0F);
    }
    unpack(w, rows[s], block * kBlockCols, groups * kGroup, unpacked[s]);
  }

  SYNOD_INLINE static void load_parts(const float* from, Floats out[kParts]) {
    out[0] = load<Floats>(from);
    if constexpr (kParts == 2) {
      out[1] = shuffle<alternate<1, 1>>(out[0], load<Floats>(from + kLanes));
      out[0] = shuffle<alternate<1, 0>>(out[0], load<Floats>(from + kLanes));
    }
  }

  SYNOD_INLINE void decode(int s, int64_t, int groups, Block& out) const {
    const Codes& from = unpacked[s];
    const auto* codes = reinterpret_cast<const std::byte*>(from.codes);
    load_transposed(codes, kGroup, groups, out.codes);
    load_transposed(codes + 16, kGroup, groups, out.codes + 4);
    load_parts(from.scales, out.scales);
    load_parts(from.offsets, out.offsets);
    if constexpr (kSigned) {
#pragma GCC unroll 8
      for (Ints& step : out.codes) step = as<Ints>(as<Bits>(step) ^ kSigns);
#pragma GCC unroll 2
      for (int part = 0; part < kParts; ++part) out.offsets[part] += 128 * out.scales[part];
    }
    if constexpr (kParts == 2) {
      const Floats second = out.offsets[1];
      out.offsets[1] = out.offsets[0] - second;
      out.offsets[0] = second;
    }
  }

  const quant::Matrix& w;
  decltype(CodeFormat::unpack) unpack;
  int64_t bytes;
  int64_t rows[kMostStreams];
  Codes unpacked[kMostStreams];
};

// Some inputs, and the rows of a matrix that they meet together: one in each of several streams.
struct Pass {
  const std::byte* const* inputs;
  int count;
  int streams;
  const std::byte* ahead[kMostStreams];  // the rows to fetch meanwhile
  const std::byte* now[kMostStreams];
  Floats totals[kMostBatch * kMostStreams];  // [streams, count]
};

template <bool kOneInput, class Source>
SYNOD_INLINE void add_block(Source& source, Pass& pass, int64_t block, int groups) {
  const int count = kOneInput ? 1 : pass.count;
  const int streams = pass.streams;
  const int64_t bytes = source.block_bytes();
  const std::byte* const* inputs = pass.inputs;
  for (int s = 0; s < streams; ++s) source.prepare(s, block, groups);
  Floats* totals = pass.totals;
  for (int s = 0; s < streams; s += kRowsAtOnce, totals += kRowsAtOnce * count) {
    typename Source::Block weights[kRowsAtOnce];
#pragma GCC unroll 2
    for (int r = 0; r < kRowsAtOnce; ++r) {
      const std::byte* ahead = pass.ahead[s + r] + block * bytes;
      if (reading.hint == 2) {
#pragma GCC unroll 9
        for (int64_t line = 0; line < bytes; line += kCacheLine)
          __builtin_prefetch(ahead + line, 0, 2);
      } else if (reading.hint == 1) {
#pragma GCC unroll 9
        for (int64_t line = 0; line < bytes; line += kCacheLine)
          __builtin_prefetch(ahead + line, 0, 1);
      } else if (reading.hint == 3) {
#pragma GCC unroll 9
        for (int64_t line = 0; line < bytes; line += kCacheLine)
          __builtin_prefetch(ahead + line, 0, 3);
      }
      if (reading.near > 0) {
#pragma GCC unroll 9
        for (int64_t line = 0; line < bytes; line += kCacheLine)
          __builtin_prefetch(pass.now[s + r] + block * bytes + reading.near + line, 0, 3);
      }
      source.decode(s + r, block, groups, weights[r]);
    }
    for (int m = 0; m < count; ++m) {
      const LaneBlock* x = reinterpret_cast<const LaneBlock*>(inputs[m]) + block;
      asm("" : "+r"(x));  // an index register would cost each load a further step
      Floats sums[kRowsAtOnce];
#pragma GCC unroll 2
      for (int r = 0; r < kRowsAtOnce; ++r) {
        sums[r] = weights[r].add_products(*x, totals[m * kRowsAtOnce + r]);
      }
#pragma GCC unroll 2
      for (int r = 0; r < kRowsAtOnce; ++r) totals[m * kRowsAtOnce + r] = sums[r];
    }
  }
}

// The row that a stream reaches after `turn` others, in `w` or else in `next`.
inline const std::byte* row_ahead(const quant::Matrix& w, const quant::Matrix* next, int streams,
                                  int s, int64_t spacing, int64_t turn) {
  if (turn < spacing || !next) {
    return w.row(std::min(s * spacing + std::min(turn, spacing - 1), w.rows - 1));
  }
  return next->row(std::min(s * ceil_div(next->rows, streams) + turn - spacing, next->rows - 1));
}

template <bool kOneInput, class Source>
void multiply_batch(const quant::Matrix& w, const Product& product) {
  Source source(w, product);
  Pass pass;
  pass.inputs = product.inputs;
  const int count = pass.count = product.count;
  const int streams = pass.streams = count > kStreamInputs ? reading.many_streams : reading.streams;
  std::fill_n(pass.totals, streams * count, Floats{});
  const int64_t spacing = ceil_div(w.rows, streams);
  const int64_t lead = 1 + reading.far / w.format->row_bytes(w.cols);
  const int64_t blocks = w.cols / kBlockCols;
  const auto rest = static_cast<int>(w.cols % kBlockCols / kGroup);

  for (int64_t turn = 0; turn < spacing; ++turn) {
    int64_t rows[kMostStreams];
    for (int s = 0; s < streams; ++s) {
      rows[s] = std::min(s * spacing + turn, w.rows - 1);
      source.open(s, rows[s]);
      pass.now[s] = w.row(rows[s]);
      pass.ahead[s] = row_ahead(w, product.next, streams, s, spacing, turn + lead);
    }
    for (int64_t block = 0; block < blocks; ++block) {
      add_block<kOneInput>(source, pass, block, kLanes);
    }
    if (rest > 0) add_block<kOneInput>(source, pass, blocks, rest);

    for (int s = 0; s < streams; s += 4) {
      for (int m = 0; m < count; ++m) {
        Floats four[4];
#pragma GCC unroll 4
        for (int r = 0; r < 4; ++r) {
          const int at = (s + r - r % kRowsAtOnce) * count + m * kRowsAtOnce + r % kRowsAtOnce;
          four[r] = pass.totals[at];
          pass.totals[at] = Floats{};
        }
        const FloatQuad sums = lane_sums(four[0], four[1], four[2], four[3]);
#pragma GCC unroll 4
        for (int r = 0; r < 4; ++r) product.sums[m * product.stride + rows[s + r]] = sums[r];
      }
    }
  }
}

// Inputs go in batches, so that a block of each, and their sums, stay in the first-level cache.
template <class Source>
void multiply(const quant::Matrix& w, const Product& product) {
  if (product.count == 1) return multiply_batch<true, Source>(w, product);
  int first = 0;
  for (int64_t left = ceil_div(product.count, reading.batch); left > 0; --left) {
    Product batch = product;
    batch.inputs += first;
    batch.sums += first * product.stride;
    batch.count = static_cast<int>(ceil_div(product.count - first, left));
    if (left > 1) batch.next = &w;
    multiply_batch<false, Source>(w, batch);
    first += batch.count;
  }
}

template <int kScaleCols>
MatrixKernels code_kernels(const CodeFormat& codes) {
  MatrixKernels kernels = {.input = codes.largest_code > 128 ? kForBytes : InputKind::lanes,
                           .stream = multiply<UnpackedWeights<kScaleCols, 255>>,
                           .codes = &codes};
  if constexpr (kMultiplier == Multiplier::pairs) {
    if (codes.largest_code <= 64) kernels.stream = multiply<UnpackedWeights<kScaleCols, 64>>;
    if (codes.largest_code <= 32) kernels.stream = multiply<UnpackedWeights<kScaleCols, 32>>;
    if (codes.largest_code <= 16 && kScaleCols == kGroup) {
      kernels.stream = multiply<UnpackedWeights<kGroup, 16>>;
    }
  }
  return kernels;
}

inline std::optional<MatrixKernels> kernels_for(const quant::Format& format,
                                                const CodeFormat* codes) {
  if (codes) return codes->scale_cols == 16 ? code_kernels<16>(*codes) : code_kernels<32>(*codes);
  return for_stored(format, []<class W>() {
    return MatrixKernels{.input = W::kInput, .stream = multiply<StoredWeights<W>>};
  });
}

inline double burn(int64_t rounds) {
  constexpr int kChains = 12;
  const volatile int32_t opaque = 1;
  Ints sums[kChains];
#pragma GCC unroll 12
  for (Ints& sum : sums) sum = Ints{} + opaque;
  const Ints x = Ints{} + opaque;
  for (int64_t round = 0; round < rounds; ++round) {
#pragma GCC unroll 12
    for (Ints& sum : sums) sum = dot<255, 1>(sum, &sum, &x);
  }
#pragma GCC unroll 12
  for (const Ints& sum : sums) [[maybe_unused]] const volatile int32_t keep = sum[0];
  return static_cast<double>(rounds * kChains * sizeof(Ints));
}

constexpr IntegerKernels kIntegerKernels = {kLanes, round_inputs, kernels_for, burn};

}  // namespace
}  // namespace synod::cpu
