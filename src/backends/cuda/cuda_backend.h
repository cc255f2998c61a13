#pragma once

#include "ops/accelerator.h"

namespace synod::cuda {

// NVIDIA's cards, from Ampere on. The driver is looked for only when they are listed.
extern const AcceleratorKind kKind;

}  // namespace synod::cuda
