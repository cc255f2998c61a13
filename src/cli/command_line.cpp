#include "cli/command_line.h"

#include <algorithm>
#include <string>

#include "base/error.h"

namespace synod {
namespace {

bool asks_for_help(std::string_view argument) { return argument == "-h" || argument == "--help"; }

const Option& find_option(std::span<const Option* const> options, std::string_view flag) {
  // llama.cpp takes --top_k for --top-k.
  std::string spelling(flag);
  std::ranges::replace(spelling, '_', '-');
  for (const Option* option : options) {
    if (std::ranges::find(option->flags, spelling) != option->flags.end()) return *option;
  }
  throw UsageError("Unknown option '{}'.", flag);
}

void set(const Option& option, std::string_view flag, std::string_view text, Options& values) {
  try {
    option.set(values, text);
  } catch (const UsageError& expected) {
    throw UsageError("{}: got '{}', expected {}.", flag, text, expected.what());
  }
}

}  // namespace

const Command* take_command(Arguments& arguments) {
  std::string name;
  while (!arguments.empty()) {
    if (asks_for_help(arguments.front())) return nullptr;
    name += arguments.front();
    arguments = arguments.subspan(1);
    bool begins_a_name = false;
    for (const Command& command : command_table()) {
      if (command.name == name) return &command;
      begins_a_name |= command.name.starts_with(name + ' ');
    }
    if (!begins_a_name) throw UsageError("Unknown command '{}'.", name);
    name += ' ';
  }
  if (name.empty()) throw UsageError("A command is missing.");
  throw UsageError("A word is missing after '{}'.", name.substr(0, name.size() - 1));
}

std::optional<Options> parse_options(const Command& command, Arguments arguments) {
  const std::vector<const Option*> options = command.options();
  std::vector<const Option*> given;
  std::vector<std::string_view> operands;
  Options values;
  for (auto next = arguments.begin(); next != arguments.end();) {
    const std::string_view argument = *next++;
    if (asks_for_help(argument)) return std::nullopt;
    if (argument == "--") {
      operands.insert(operands.end(), next, arguments.end());
      break;
    }
    if (!argument.starts_with('-')) {
      operands.push_back(argument);
      continue;
    }
    const std::string_view flag = argument.substr(0, argument.find('='));
    const Option& option = find_option(options, flag);
    given.push_back(&option);
    if (flag.size() < argument.size()) {
      set(option, flag, argument.substr(flag.size() + 1), values);
    } else if (option.value.empty()) {
      set(option, flag, "true", values);
    } else if (next != arguments.end()) {
      set(option, flag, *next++, values);
    } else {
      throw UsageError("{} needs a value: {} {}.", flag, flag, option.value);
    }
  }

  for (const std::string_view operand : operands) {
    if (!command.takes_model() || !values.model.empty()) {
      throw UsageError("Unexpected argument '{}'. Put quotes around text that has spaces.",
                       operand);
    }
    values.model = operand;
  }
  if (command.takes_model() && values.model.empty()) {
    throw UsageError("MODEL is missing: give a folder, a GGUF file or owner/name.");
  }
  for (const Option* option : options) {
    if (option->required && std::ranges::find(given, option) == given.end()) {
      throw UsageError("{} {} is missing.", option->flags.front(), option->value);
    }
  }
  return values;
}

}  // namespace synod
