// Stands in for the header of this name in src/, which says what each function does.
#pragma once

#include "builtins.h"

namespace synod::cuda {

using shim::commit_copies;
using shim::shared_memory;

inline void let_next_start() {}
inline void wait_for_earlier() { shim::note_wait_for_earlier(); }

inline void copy_async(void* to, const void* from, int bytes = 16) {
  shim::start_copy(to, from, bytes);
}

template <int kPending>
void wait_for_copies() {
  shim::land_copies(kPending);
}

inline void prefetch(const void*) {}

void mma_bf16(float (&c)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1);
void mma_f16(float (&c)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1);
void load_matrices(uint32_t (&to)[4], const void* row);
void load_matrices_transposed(uint32_t (&to)[4], const void* row);

uint32_t permute_bytes(uint32_t low, uint32_t high, uint32_t selector);
uint32_t pack_bf16(float low, float high);
uint32_t pack_f16(float low, float high);
float widen_f16(uint16_t bits);
uint32_t fma_bf16(uint32_t a, uint32_t b, uint32_t c);
uint32_t fma_f16(uint32_t a, uint32_t b, uint32_t c);
inline float fast_exp2(float x) { return exp2f(x); }

}  // namespace synod::cuda
