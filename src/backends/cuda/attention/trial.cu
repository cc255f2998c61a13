// Variants being measured.

#include "backends/cuda/attention/flash.cuh"

namespace synod::cuda {

template void launch_flash<kTrialA>(Queue&, const Attend&, Grid, size_t);
template void launch_flash<kTrialB>(Queue&, const Attend&, Grid, size_t);

}  // namespace synod::cuda
