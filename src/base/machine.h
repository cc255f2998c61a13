// What this process may use of the machine, within its affinity mask and control group.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string_view>
#include <vector>

#include "base/seating.h"

namespace synod {

// The tightest limits of this process's control groups and their ancestors, in version 1 or 2.
class ControlGroups {
 public:
  // `root` holds `proc` and `sys`.
  explicit ControlGroups(std::filesystem::path root = "/") : root_(std::move(root)) {}

  // In processors, rounded up.
  std::optional<int> processor_quota() const;
  std::optional<uint64_t> memory_limit() const;

 private:
  std::vector<std::filesystem::path> folders(std::string_view controller) const;

  std::filesystem::path root_;
};

// Bytes that can be had without swapping, the page cache included.
uint64_t usable_memory();

}  // namespace synod
