// The values of the options that steer a plan for GPUs. Each throws as Option::set does.
#pragma once

#include <string_view>

#include "cli/options.h"

namespace synod {

void set_vram(Options& options, std::string_view text);
void set_gpu_layers(Options& options, std::string_view text);
void set_cpu_moe(Options& options, std::string_view text);
void set_cpu_moe_layers(Options& options, std::string_view text);
void set_tensor_split(Options& options, std::string_view text);
void add_overrides(Options& options, std::string_view text);
void set_kv_offload(Options& options, std::string_view text);
void set_no_kv_offload(Options& options, std::string_view text);
void set_expert_cache(Options& options, std::string_view text);
void set_expert_policy(Options& options, std::string_view text);
void set_speeds(Options& options, std::string_view text);

}  // namespace synod
