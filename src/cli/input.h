// Text from the user, and whether it fits the model.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "cli/options.h"

namespace synod {

struct Input {
  std::string text;    // UTF-8, with its line ends as they were
  std::string origin;  // for messages: the file, "-p" or "standard input"
};

// From -p or -f, or else all of standard input.
Input read_input(const Options& options);

// Throws an Error that names `origin`, both sizes and the remedy if the context is too small.
void check_fits_context(std::string_view origin, int64_t tokens, const Plan& plan);

}  // namespace synod
