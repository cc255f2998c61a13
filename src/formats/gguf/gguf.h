#pragma once

#include <memory>
#include <string>

#include "formats/checkpoint.h"
#include "formats/source.h"

namespace synod::gguf {

// `name` is a whole GGUF file, or any shard of a split one.
std::shared_ptr<const Checkpoint> open(const std::shared_ptr<const Source>& source,
                                       const std::string& name);

}  // namespace synod::gguf
