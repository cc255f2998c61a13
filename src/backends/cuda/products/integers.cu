#include "backends/cuda/products/launch.cuh"

namespace synod::cuda {

template void launch_product<Decoder::q4_0>(Queue&, const Product&, bool);
template void launch_product<Decoder::q8_0>(Queue&, const Product&, bool);
template void launch_product<Decoder::int4>(Queue&, const Product&, bool);

}  // namespace synod::cuda
