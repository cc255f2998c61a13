// How far attention kernels are from plain softmax attention in doubles.
#pragma once

#include "backends/cpu/attention/kernels.h"
#include "backends/cpu/encoder/kernels.h"

namespace synod::cpu {

// What rounding the operands to 16 bits may cost.
inline constexpr double kAttentionError = 5e-4;

// One head, whose queries are the last rows of the context. Widths are whole blocks of the type.
struct AttentionTrial {
  CacheType type;
  int queries;
  int context;
  int key_dim;
  int value_dim;
  bool latent = false;
  // Unless zero, latent rows are expanded to these widths.
  int made_value_dim = 0;
  int made_key_dim = 0;
};

// Both give the relative L2 error. Memory that the kernel has no reason to read holds NaN.
double attention_error(const AttentionKernel& kernel, const AttentionTrial& trial);
double attention_error(const EncoderKernels& kernels, int queries, int keys, int head_dim);

}  // namespace synod::cpu
