#pragma once

#include "backends/cuda/products/few_rows.cuh"
#include "backends/cuda/products/many_rows.cuh"

namespace synod::cuda {

template <Decoder kDecoder>
void launch_product(Queue& queue, const Product& product, bool few_rows) {
  if (few_rows) {
    launch_few_rows<DecoderOf<kDecoder>>(queue, product);
  } else {
    launch_many_rows<DecoderOf<kDecoder>, tile_inputs(kDecoder)>(queue, product);
  }
}

}  // namespace synod::cuda
