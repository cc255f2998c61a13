#include "cli/placement_values.h"

#include <algorithm>

#include "base/error.h"
#include "cli/option_values.h"
#include "engine/placement/speeds.h"
#include "experts/policy.h"

namespace synod {

using Text = std::string_view;

void set_vram(Options& options, Text text) {
  const std::vector<Text> items = split_list(text, ',');
  if (items.empty()) throw UsageError("a size, or one for each GPU between commas");
  options.engine.vram.clear();
  for (const Text item : items) options.engine.vram.push_back(parse_size(item));
}

void set_gpu_layers(Options& options, Text text) {
  const int64_t count = text == "auto" || text == "all" ? -1 : parse_integer(text, -2);
  options.engine.placement.gpu_layers =
      count < 0 ? std::nullopt : std::optional(static_cast<int>(count));
}

void set_cpu_moe(Options& options, Text text) {
  options.engine.placement.cpu_expert_layers = parse_switch(text) ? kLargestCount : 0;
}

void set_cpu_moe_layers(Options& options, Text text) {
  options.engine.placement.cpu_expert_layers = static_cast<int>(parse_integer(text, 0));
}

void set_tensor_split(Options& options, Text text) {
  std::string list(text);
  std::ranges::replace(list, '/', ',');
  options.engine.placement.split.clear();
  for (const Text item : split_list(list, ',')) {
    options.engine.placement.split.push_back(parse_number(item, 0, 1e12));
  }
}

void add_overrides(Options& options, Text text) {
  // A comma before the equals sign is the pattern's own, as in {1,2}.
  while (!text.empty()) {
    const Text item = text.substr(0, text.find(',', text.find('=')));
    text.remove_prefix(std::min(text.size(), item.size() + 1));
    options.engine.placement.overrides.emplace_back(without_spaces(item));
  }
}

void set_kv_offload(Options& options, Text text) {
  options.engine.placement.pages_on_gpu = parse_switch(text);
}

void set_no_kv_offload(Options& options, Text text) {
  options.engine.placement.pages_on_gpu = !parse_switch(text);
}

void set_expert_cache(Options& options, Text text) {
  options.engine.placement.expert_cache = text == "auto" ? std::nullopt
                                          : text == "0"  ? std::optional<uint64_t>(0)
                                                         : std::optional(parse_size(text));
}

void set_expert_policy(Options& options, Text text) {
  ExpertPolicy::parse(text);
  options.engine.placement.policy = text;
}

void set_speeds(Options& options, Text text) {
  Speeds().changed_by(text);
  options.engine.placement.speeds = text;
}

}  // namespace synod
