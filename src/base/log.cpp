#include "base/log.h"

#include <atomic>
#include <cstdio>

namespace synod::log {
namespace {

std::atomic<Level> threshold = Level::info;

}  // namespace

void set_level(Level level) { threshold = level; }

bool enabled(Level level) { return level >= threshold; }

void write(Level level, std::string_view message) {
  if (!enabled(level)) return;
  const std::string line =
      fmt::format("{}{}\n", level == Level::warning ? "warning: " : "", message);
  std::fwrite(line.data(), 1, line.size(), stderr);
}

}  // namespace synod::log
