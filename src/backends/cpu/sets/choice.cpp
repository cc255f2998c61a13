#include "backends/cpu/sets/choice.h"

#include <strings.h>

#include <cstdlib>
#include <string>

#include "backends/cpu/sets/check.h"
#include "backends/cpu/sets/float_check.h"
#include "base/error.h"
#include "base/log.h"

namespace synod::cpu {

const InstructionSet& choose(std::span<const InstructionSet> sets, std::string_view name) {
  std::string names;
  bool reached = name.empty();
  for (const InstructionSet& isa : sets) {
    names += (names.empty() ? "" : ", ") + std::string(isa.name);
    reached |= name.size() == isa.name.size() &&
               strncasecmp(name.data(), isa.name.data(), name.size()) == 0;
    if (!reached) continue;
    std::optional<std::string> fault = find_fault(isa);
    if (!fault) fault = find_float_fault(isa);
    if (!fault) return isa;
    log::warning("The {} kernels are not used, because {}. Please report this.", isa.name, *fault);
  }
  if (reached) throw Error("No kernels give right results on this processor.");
  throw Error("SYNOD_CPU_KERNELS: this processor runs {}, and not '{}'.", names, name);
}

const InstructionSet& chosen_instruction_set() {
  const char* name = std::getenv("SYNOD_CPU_KERNELS");
  static const InstructionSet& chosen = choose(instruction_sets(), name ? name : "");
  return chosen;
}

}  // namespace synod::cpu
