#pragma once

#include "formats/settings.h"

namespace synod::safetensors {

// How a folder's quantized weights are stored.
enum class Scheme { none, int4, fp8 };

// From all of config.json. Throws a ModelError that names any other scheme.
Scheme read_scheme(const Settings& config);

}  // namespace synod::safetensors
