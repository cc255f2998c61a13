#pragma once

#include <span>

#include "formats/contents.h"
#include "formats/safetensors/header.h"
#include "formats/safetensors/scheme.h"

namespace synod::safetensors {

// Adds the shards' tensors to `contents`, each quantized weight joined with its scales.
void join_pieces(std::span<const std::vector<Piece>> shards, Scheme scheme, Contents& contents);

}  // namespace synod::safetensors
