// Kernels in AVX2's own instructions, which the newer x86 sets use too.
#pragma once

#include <optional>

#include "backends/cpu/kernels.h"

// Marks a function, so that the rest of its file still runs on any x86 processor.
#define SYNOD_AVX2 __attribute__((target("avx2,fma,f16c")))
#define SYNOD_AVX2_INLINE SYNOD_AVX2 inline __attribute__((always_inline))

namespace synod::cpu::avx2 {

// InstructionSet::matrix_kernels, for AVX2 and every set that includes it.
MatrixKernels matrix_kernels(const InstructionSet& isa, const quant::Format& format, int64_t cols,
                             int inputs);

std::optional<MatrixKernels> float_kernels(const quant::Format& format, int64_t cols,
                                           const VectorKernels& vector);

// out = w · x, for a width that is a multiple of 32.
void stream_fp8_by_bits(const quant::Matrix& w, const float* x, float* out);
void quantize(InputKind kind, const float* x, int64_t col, int64_t count, Int8Block* row);

}  // namespace synod::cpu::avx2
