// A checkpoint as transformers saves it: config.json, and one shard or an index of several.
#pragma once

#include <memory>
#include <string_view>

#include "formats/checkpoint.h"
#include "formats/safetensors/header.h"
#include "formats/source.h"

namespace synod::safetensors {

inline constexpr std::string_view kConfig = "config.json";
inline constexpr std::string_view kIndex = "model.safetensors.index.json";
inline constexpr std::string_view kSingle = "model.safetensors";

// Whether `name` is a safetensors file outside any subfolder.
bool is_top_shard(std::string_view name);

// The shards that make up the checkpoint, which may be missing. Where no index says which
// tensors to take from one, its list is empty.
Index find_shards(const Source& source);

std::shared_ptr<const Checkpoint> open(const std::shared_ptr<const Source>& source);

}  // namespace synod::safetensors
