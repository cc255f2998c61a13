// Which of a repository's files make up each model, on the hub and in the cache alike.
#pragma once

#include <span>
#include <string_view>
#include <vector>

#include "formats/hub.h"
#include "formats/source.h"

namespace synod::hub {

// What Synod reads beside the shards of a safetensors checkpoint.
std::span<const std::string_view> side_files();
bool has_tokenizer(const Variant& variant);  // as a file of its own, or inside a GGUF

// Files are given by path alone, side files before weights. A shard that should be there is listed
// even if it is not.
std::vector<Variant> find_variants(const Source& source);

// Null if there is none, or no single one.
const Variant* match_variant(std::span<const Variant> variants, std::string_view quant);

}  // namespace synod::hub
