// Products on a matrix unit with eight tiles of 16 rows by 64 bytes. Besides what prelude.h lists,
// the set defines the tile_ functions, load_twice, to_bf16, widen_bytes and look_up.
//
// Weight rows are a tile's rows as they lie. The activations are transposed once, so that each lane
// is an input, and so are the results.

namespace synod::cpu {
namespace {

inline constexpr int kTileRows = 16;
static_assert(kLanes == kTileRows);

// Lane j of v[i] becomes lane i of v[j].
SYNOD_INLINE void transpose(Ints v[kLanes]) {
#pragma GCC unroll 4
  for (int i = 0; i < kLanes; i += 4) transpose_fours(v + i);
#pragma GCC unroll 4
  for (int i = 0; i < 4; ++i) {
    const Ints even01 = shuffle<alternate<4, 0>>(v[i], v[i + 4]);
    const Ints odd01 = shuffle<alternate<4, 1>>(v[i], v[i + 4]);
    const Ints even23 = shuffle<alternate<4, 0>>(v[i + 8], v[i + 12]);
    const Ints odd23 = shuffle<alternate<4, 1>>(v[i + 8], v[i + 12]);
    v[i] = shuffle<alternate<4, 0>>(even01, even23);
    v[i + 4] = shuffle<alternate<4, 0>>(odd01, odd23);
    v[i + 8] = shuffle<alternate<4, 1>>(even01, even23);
    v[i + 12] = shuffle<alternate<4, 1>>(odd01, odd23);
  }
}

// totals[r] has the sums of weight row `row` + r, for the inputs from `input` on.
inline void write_totals(const Floats* totals, const Product& product, int input, int64_t row) {
  Ints v[kLanes];
#pragma GCC unroll 16
  for (int r = 0; r < kLanes; ++r) v[r] = as<Ints>(totals[r]);
  transpose(v);
#pragma GCC unroll 16
  for (int m = 0; m < kLanes; ++m) {
    if (input + m < product.count) store(product.sums + (input + m) * product.stride + row, v[m]);
  }
}

}  // namespace
}  // namespace synod::cpu
