// The tables of commands and options, as text for people.
#pragma once

#include <string>

#include "cli/commands.h"

namespace synod {

std::string program_help();
std::string command_help(const Command& command);
// docs/commands.md
std::string reference_page();

}  // namespace synod
