#pragma once

#include "formats/settings.h"

namespace synod::safetensors {

// How a folder's quantized weights are stored.
enum class Scheme { none, int4, fp8, nvfp4 };

// From all of config.json. Throws a ModelError that names any other scheme.
Scheme read_scheme(const Settings& config);

// NVIDIA's older conversions name their scheme only in this file.
inline constexpr std::string_view kModelOptConfig = "hf_quant_config.json";
Scheme read_modelopt_scheme(const Settings& config);

}  // namespace synod::safetensors
