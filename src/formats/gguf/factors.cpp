#include "formats/gguf/factors.h"

#include <unordered_map>

#include "formats/contents.h"

namespace synod::gguf {
namespace {

void join(StoredTensor& weights, const StoredTensor& scale) {
  const int64_t count = scale.matrix.cols;
  const int64_t experts = weights.shape.size() == 3 ? weights.shape[0] : 1;
  if (scale.matrix.format != &quant::kF32 || scale.matrix.rows != 1 ||
      (count != 1 && count != experts)) {
    throw ModelError("{}: tensor '{}' is {} of shape {}, but '{}' needs F32 of shape [{}].",
                     scale.file, scale.name, scale.type, format_shape(scale.shape), weights.name,
                     experts);
  }
  weights.bytes += scale.bytes;
  if (!scale.matrix.data) return;
  if (count > 1) weights.factors.resize(count);
  scale.matrix.decode_row(0, count > 1 ? weights.factors.data() : &weights.matrix.factor);
}

}  // namespace

void join_factors(std::vector<StoredTensor>& tensors) {
  std::unordered_map<std::string, StoredTensor*> by_scale;
  for (StoredTensor& tensor : tensors) {
    const quant::Format* format = tensor.matrix.format;
    if (!format || !format->has_factor || !tensor.name.ends_with(".weight")) continue;
    by_scale[tensor.name.substr(0, tensor.name.rfind('.')) + ".scale"] = &tensor;
  }
  for (const StoredTensor& tensor : tensors) {
    if (by_scale.contains(tensor.name)) join(*by_scale[tensor.name], tensor);
  }
  std::erase_if(tensors, [&](const StoredTensor& each) { return by_scale.contains(each.name); });
}

}  // namespace synod::gguf
