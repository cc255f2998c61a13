// The attention kernels for few rows.

#include "backends/cuda/attention/flash.cuh"

namespace synod::cuda {

template void launch_flash<kFew128>(Queue&, const Attend&, Grid, size_t);
template void launch_flash<kFew256>(Queue&, const Attend&, Grid, size_t);
template void launch_flash<kFewLatent>(Queue&, const Attend&, Grid, size_t);

}  // namespace synod::cuda
