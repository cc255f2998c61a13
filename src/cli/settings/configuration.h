// Lays flags over the environment and the files. docs/configuration.md gives the order.
#pragma once

#include "cli/commands.h"

namespace synod {

// The options that `command` runs with. For a server, those of its default model, with the others
// in `other_models`.
Options configure(const Command& command, const SettingList& flags);

}  // namespace synod
