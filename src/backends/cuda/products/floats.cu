#include "backends/cuda/products/launch.cuh"

namespace synod::cuda {

template void launch_product<Decoder::fp8>(Queue&, const Product&, bool);
template void launch_product<Decoder::bf16>(Queue&, const Product&, bool);
template void launch_product<Decoder::elements>(Queue&, const Product&, bool);

}  // namespace synod::cuda
