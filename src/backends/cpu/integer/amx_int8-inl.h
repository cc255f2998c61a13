// 8-bit products on the matrix unit, with the same exact integer sums as the vector kernels.
//
// Weights and activations both have a scale for each 32 columns, so every tile product leaves the
// unit to be scaled. That bounds it: 48 vector instructions for 16 rows by 16 inputs by 32 columns,
// where VNNI alone needs 176.

namespace synod::cpu {
namespace {

// One group of 16 inputs.
struct PackedGroup {
  Ints values[kSteps];
  Floats scales;
  Floats sums[2];
};

inline const PackedGroup* pack_groups(const Product& product, int64_t blocks) {
  Packed& packed = packed_inputs();
  const int64_t tiles = ceil_div(product.count, kLanes);
  const bool ready = packed.holds(product, tiles * blocks * kLanes * sizeof(PackedGroup));
  auto* const all = reinterpret_cast<PackedGroup*>(packed.memory.data());
  PackedGroup* out = all;
  for (int first = 0; !ready && first < product.count; first += kLanes) {
    for (int64_t block = 0; block < blocks; ++block, out += kLanes) {
      for (size_t to = 0; to < sizeof(PackedGroup); to += sizeof(Ints)) {
        const size_t from = to < offsetof(LaneBlock, bias) ? to : to + sizeof(Ints);
        Ints v[kLanes];
#pragma GCC unroll 16
        for (int m = 0; m < kLanes; ++m) {
          v[m] = load<Ints>(input_of(product, first + m) + block * sizeof(LaneBlock) + from);
        }
        transpose(v);
#pragma GCC unroll 16
        for (int g = 0; g < kLanes; ++g) store(reinterpret_cast<std::byte*>(out + g) + to, v[g]);
      }
    }
  }
  return all;
}

// An odd number of cache lines, so that a tile's rows fall in different cache sets.
struct UnpackedRow {
  Codes row;
  std::byte padding[kCacheLine];
};
static_assert(Codes::kMostCols == kBlockCols);

// Unpacks to signed codes, which need no offsets.
template <class W>
struct StoredTiles {
  static constexpr int kParts = 1;
  static constexpr bool kSigned = true;

  SYNOD_INLINE static void unpack(const quant::Matrix& w, const Product&, int64_t row,
                                  int64_t block, int groups, Codes& out) {
    const std::byte* first = w.row(row) + block * kLanes * W::kBytes + W::kCodesAt;
    const std::byte* scales = W::scales(w, row) + block * kLanes * W::kScaleStep;
    if constexpr (W::kCodesAt == 0) __builtin_prefetch(scales + kTileRows * w.scale_stride, 0, 2);
    store(out.scales, load_scales<W>(scales, groups) * (W::kBits == 4 ? 1.0F / 16 : 1));
    const auto group = [&](int g) { return first + std::min(g, groups - 1) * W::kBytes; };
#pragma GCC unroll 8
    for (int g = 0; g < kLanes; g += 2) {
      if constexpr (W::kBits == 4) {
        constexpr Bits kShifts = {4, 4, 4, 4, 0, 0, 0, 0, 4, 4, 4, 4, 0, 0, 0, 0};
        const Bits both = load_twice(group(g), group(g + 1));
        store(out.codes + g * kGroup, (both << kShifts & 0xF0F0F0F0) ^ 0x80808080);
      } else {
        store(out.codes + g * kGroup, load<Halves>(group(g)));
        store(out.codes + (g + 1) * kGroup, load<Halves>(group(g + 1)));
      }
    }
  }
};

template <int kScaleCols>
struct UnpackedTiles {
  static constexpr int kParts = kGroup / kScaleCols;
  static constexpr bool kSigned = false;

  SYNOD_INLINE static void unpack(const quant::Matrix& w, const Product& product, int64_t row,
                                  int64_t block, int groups, Codes& out) {
    product.codes->unpack(w, row, block * kBlockCols, groups * kGroup, out);
  }
};

// Adds the products of a block's first `parts` runs of columns that share a scale. Each run's tile
// is started, stored and scaled at different turns, so that none of the three waits for another.
template <class Source>
void add_tile_block(const UnpackedRow* rows, const PackedGroup* x, int parts, Floats* all_totals,
                    Lookahead& lookahead) {
  constexpr int kParts = Source::kParts;
  constexpr int kStoreLag = 2;
  constexpr int kScaleLag = 4;
  Ints stored[8][kTileRows];
  Floats totals[kTileRows];
#pragma GCC unroll 16
  for (int r = 0; r < kTileRows; ++r) totals[r] = all_totals[r];
  Lookahead ahead = lookahead;

  const auto turn = [&]<int kTile>(int part) __attribute__((always_inline)) {
    if (part < parts) {
      constexpr int kWeights = 4 + kTile % 2, kInputs = 6 + kTile % 2;
      tile_zero<kTile>();
      tile_load<kWeights>(rows->row.codes + part * (kGroup / kParts), sizeof(UnpackedRow));
      tile_load<kInputs>(x[part / kParts].values + part % kParts * (kSteps / kParts), sizeof(Ints));
      tile_dot_bytes<Source::kSigned, kTile, kWeights, kInputs>();
      ahead.advance();
    }
    if (const int done = part - kStoreLag; done >= 0 && done < parts) {
      tile_store<(kTile + 4 - kStoreLag) % 4>(stored[done % 8]);
    }
    if (const int done = part - kScaleLag; done >= 0 && done < parts) {
      const PackedGroup& group = x[done / kParts];
      const Floats scales = group.scales;
      Floats sums = group.sums[kParts - 1];
      if (kParts == 2 && done % 2 == 1) sums = group.sums[0] - sums;
#pragma GCC unroll 16
      for (int r = 0; r < kTileRows; ++r) {
        totals[r] += to_floats(stored[done % 8][r]) * scales * rows[r].row.scales[done];
        if constexpr (!Source::kSigned) totals[r] += sums * rows[r].row.offsets[done];
      }
    }
  };
  for (int part = 0; part < parts + kScaleLag; part += 4) {
    turn.template operator()<0>(part);
    turn.template operator()<1>(part + 1);
    turn.template operator()<2>(part + 2);
    turn.template operator()<3>(part + 3);
  }
#pragma GCC unroll 16
  for (int r = 0; r < kTileRows; ++r) all_totals[r] = totals[r];
  lookahead = ahead;
}

template <class Source>
void multiply_int8_tiles(const quant::Matrix& w, const Product& product) {
  // Their activations stay in the second-level cache while the rows go by.
  constexpr int kMostTiles = 4;
  const int64_t blocks = ceil_div(w.cols, kBlockCols);
  const PackedGroup* x = pack_groups(product, blocks);
  const auto all_tiles = static_cast<int>(ceil_div(product.count, kLanes));
  tile_configure(kGroup / Source::kParts);
  UnpackedRow rows[kTileRows];
  for (int first = 0; first < all_tiles; first += kMostTiles) {
    const int tiles = std::min(kMostTiles, all_tiles - first);
    for (int64_t row = 0; row < w.rows; row += kTileRows) {
      Lookahead ahead =
          rows_after(w, first + tiles < all_tiles ? &w : product.next, row, kTileRows);
      ahead.pace(tiles * w.cols / kGroup * Source::kParts);
      Floats totals[kMostTiles][kTileRows];
      std::fill_n(totals[0], kTileRows, Floats{});
      for (int t = 1; t < tiles; ++t) std::fill_n(totals[t], kTileRows, Floats{});
      for (int64_t block = 0; block < blocks; ++block) {
        const auto groups =
            static_cast<int>(std::min<int64_t>(kLanes, w.cols / kGroup - block * kLanes));
        for (int r = 0; r < kTileRows; ++r) {
          const int64_t index = std::min(row + r, w.rows - 1);
          if (groups == kLanes) {
            Source::unpack(w, product, index, block, kLanes, rows[r].row);
          } else {
            Source::unpack(w, product, index, block, groups, rows[r].row);
          }
        }
        for (int t = 0; t < tiles; ++t) {
          add_tile_block<Source>(rows, x + ((first + t) * blocks + block) * kLanes,
                                 groups * Source::kParts, totals[t], ahead);
        }
      }
      for (int t = 0; t < tiles; ++t) write_totals(totals[t], product, (first + t) * kLanes, row);
    }
  }
  tile_release();
}

inline std::optional<MatrixKernels> int8_tile_kernels(const quant::Format& format,
                                                      const CodeFormat* codes) {
  if (codes) {
    return MatrixKernels{.input = InputKind::lanes,
                         .stream = codes->scale_cols == 16 ? multiply_int8_tiles<UnpackedTiles<16>>
                                                           : multiply_int8_tiles<UnpackedTiles<32>>,
                         .codes = codes};
  }
  return for_stored(format, []<class W>() {
    return MatrixKernels{.input = W::kInput, .stream = multiply_int8_tiles<StoredTiles<W>>};
  });
}

}  // namespace
}  // namespace synod::cpu
