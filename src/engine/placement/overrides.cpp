#include "engine/placement/overrides.h"

#include <strings.h>

#include <regex>

namespace synod {

std::vector<std::optional<ExpertHome>> read_overrides(std::span<const std::string> overrides,
                                                      int layers, std::vector<std::string>& notes) {
  std::vector<std::optional<ExpertHome>> homes(layers);
  for (const std::string& text : overrides) {
    const size_t equals = text.rfind('=');
    if (equals == std::string::npos) throw UsageError("-ot {}: expected PATTERN=BUFFER.", text);
    const char* buffer = text.c_str() + equals + 1;
    // CUDA_Host is pinned memory.
    const bool host = strncasecmp(buffer, "cpu", 3) == 0 || text.ends_with("_Host");
    std::regex pattern;
    try {
      pattern = text.substr(0, equals);
    } catch (const std::regex_error& error) {
      throw UsageError("-ot {}: the pattern is not a regular expression: {}", text, error.what());
    }

    bool matched = false;
    for (int layer = 0; layer < layers; ++layer) {
      for (const char* part : {"gate", "up", "down", "gate_up"}) {
        if (!std::regex_search(fmt::format("blk.{}.ffn_{}_exps.weight", layer, part), pattern)) {
          continue;
        }
        matched = true;
        if (!homes[layer]) homes[layer] = host ? ExpertHome::host : ExpertHome::resident;
      }
    }
    if (!matched) {
      notes.push_back(fmt::format("-ot {} is ignored: it names no routed experts.", text));
    }
  }
  return homes;
}

}  // namespace synod
