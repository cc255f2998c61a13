// Prints each instruction set that the processor runs, and then the best one's wrong kernels.
// tests/e2e/test_arm.py builds it for Arm.

#include <hwy/targets.h>

#include <cstdio>

#include "../support/product_sweep.h"
#include "backends/cpu/sets/float_check.h"

// In place of Highway's library, which is not installed for Arm.
int64_t hwy::SupportedTargets() { return HWY_TARGETS; }

int main() {
  const auto& sets = synod::cpu::instruction_sets();
  for (const auto& isa : sets) std::puts(std::string(isa.name).c_str());
  std::fputs(synod::testing::sweep_products(sets.front()).c_str(), stdout);
  if (const auto fault = synod::cpu::find_float_fault(sets.front())) std::puts(fault->c_str());
}
