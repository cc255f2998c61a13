// The unevenly spaced values that codes stand for. These are the formats' own numbers: those of
// llama.cpp (4 bits) and of ik_llama.cpp (the others), both by Iwan Kawrakow, and the OCP's E2M1.
#pragma once

#include "quant/octet.h"

namespace synod::quant {

// clang-format off
alignas(16) SYNOD_CODEBOOK int8_t kLevels2[4] = {-31, -13, 1, 17};
alignas(16) SYNOD_CODEBOOK int8_t kLevels3[8] = {-63, -40, -23, -10, 1, 13, 28, 47};
alignas(16) SYNOD_CODEBOOK int8_t kLevels4[16] = {
    -127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113};
alignas(16) SYNOD_CODEBOOK int8_t kLevels5[32] = {
    -126, -114, -103, -92, -83, -74, -65, -57, -50, -43, -36, -30, -24, -18, -12, -6,
    -1, 5, 11, 17, 23, 29, 36, 43, 51, 59, 68, 77, 87, 97, 109, 121};
alignas(16) SYNOD_CODEBOOK int8_t kLevels6[64] = {
    -127, -121, -115, -109, -104, -98, -93, -88, -84, -79, -74, -70, -66, -62, -58, -54,
    -51, -47, -44, -40, -37, -34, -31, -28, -25, -22, -19, -16, -13, -11, -8, -5,
    -2, 0, 3, 6, 9, 12, 14, 17, 20, 23, 27, 30, 33, 36, 40, 44,
    47, 51, 55, 59, 63, 68, 72, 77, 82, 87, 92, 98, 103, 109, 115, 121};

// IQ2_KL's 32 pairs of weights.
alignas(16) SYNOD_CODEBOOK int8_t kPairFirsts[32] = {
    -63, -63, -40, -40, -40, -40, -23, -23, -23, -23, -23, -10, -10, -10, -10, 1,
    1, 1, 1, 1, 13, 13, 13, 13, 13, 28, 28, 28, 28, 28, 47, 47};
alignas(16) SYNOD_CODEBOOK int8_t kPairSeconds[32] = {
    -23, 13, -63, -10, 13, 47, -40, -23, 1, 13, 28, -63, 1, 13, 47, -23,
    -10, 1, 13, 28, -40, -23, -10, 1, 13, -63, -23, 1, 28, 47, -23, 13};

alignas(16) SYNOD_CODEBOOK int8_t kTwiceE2M1[16] = {
    0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12};
// clang-format on

}  // namespace synod::quant
