// Messages for people. They go to standard error, one whole line at a time.
#pragma once

#include <fmt/core.h>

#include <string_view>

namespace synod::log {

enum class Level { debug, info, warning };

// Drops messages below `level`, which starts as `info`.
void set_level(Level level);
bool enabled(Level level);
void write(Level level, std::string_view message);

template <class... Args>
void debug(fmt::format_string<Args...> format, Args&&... args) {
  write(Level::debug, fmt::vformat(format, fmt::make_format_args(args...)));
}

template <class... Args>
void info(fmt::format_string<Args...> format, Args&&... args) {
  write(Level::info, fmt::vformat(format, fmt::make_format_args(args...)));
}

template <class... Args>
void warning(fmt::format_string<Args...> format, Args&&... args) {
  write(Level::warning, fmt::vformat(format, fmt::make_format_args(args...)));
}

}  // namespace synod::log
