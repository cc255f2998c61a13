#include "backends/cpu/avx2/avx2.h"

#ifdef __x86_64__
namespace synod::cpu::avx2 {
namespace {

MatrixKernels matrix_kernels(const InstructionSet& self, const quant::Format& format,
                             int64_t cols) {
  if (const auto kernels = int8_kernels(format)) return *kernels;
  if (const auto kernels = float_kernels(format, cols, self.vector)) return *kernels;
  return portable_kernels(self, format, cols);
}

}  // namespace

InstructionSet instruction_set(const VectorKernels& vector) {
  return {"AVX2", vector, matrix_kernels, quantize, burn_int8};
}

}  // namespace synod::cpu::avx2
#endif
