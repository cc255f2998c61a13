// The attention kernels for many rows.

#include "backends/cuda/attention/flash.cuh"

namespace synod::cuda {

template void launch_flash<kMany80>(Queue&, const Attend&, Grid, size_t);
template void launch_flash<kMany128>(Queue&, const Attend&, Grid, size_t);
template void launch_flash<kMany128Deep>(Queue&, const Attend&, Grid, size_t);
template void launch_flash<kManyExpanded>(Queue&, const Attend&, Grid, size_t);

}  // namespace synod::cuda
