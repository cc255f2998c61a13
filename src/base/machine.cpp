#include "base/machine.h"

#include <unistd.h>

#include <algorithm>
#include <fstream>
#include <string>

#include "base/bits.h"

namespace synod {

// A container sees its own group at the top, and the deeper folders named here are absent.
std::vector<std::filesystem::path> ControlGroups::folders(std::string_view controller) const {
  const std::filesystem::path top = root_ / "sys/fs/cgroup";
  std::vector<std::filesystem::path> found = {top};
  std::ifstream file(root_ / "proc/self/cgroup");
  // "4:cpu,cpuacct:/path", or "0::/path" in version 2.
  for (std::string id, names, group; std::getline(file, id, ':') &&
                                     std::getline(file, names, ':') && std::getline(file, group);) {
    if (names.empty()) {
      found.push_back(top);
    } else if (("," + names + ",").find("," + std::string(controller) + ",") != std::string::npos) {
      found.push_back(top / controller);
    } else {
      continue;
    }
    for (const auto& part : std::filesystem::path(group).relative_path()) {
      found.push_back(found.back() / part);
    }
  }
  return found;
}

std::optional<int> ControlGroups::processor_quota() const {
  std::optional<int> least;
  for (const auto& group : folders("cpu")) {
    int64_t quota = 0;
    int64_t period = 0;
    if (!(std::ifstream(group / "cpu.max") >> quota >> period)) {
      std::ifstream(group / "cpu.cfs_quota_us") >> quota;
      std::ifstream(group / "cpu.cfs_period_us") >> period;
    }
    if (quota <= 0 || period <= 0) continue;
    const auto processors = static_cast<int>(ceil_div(quota, period));
    least = std::min(processors, least.value_or(processors));
  }
  return least;
}

std::optional<uint64_t> ControlGroups::memory_limit() const {
  std::optional<uint64_t> least;
  for (const auto& group : folders("memory")) {
    for (const char* name : {"memory.max", "memory.high", "memory.limit_in_bytes"}) {
      if (uint64_t limit = 0; std::ifstream(group / name) >> limit) {
        least = std::min(limit, least.value_or(limit));
      }
    }
  }
  return least;
}

uint64_t usable_memory() {
  uint64_t bytes = static_cast<uint64_t>(sysconf(_SC_PHYS_PAGES)) * sysconf(_SC_PAGESIZE);
  std::ifstream info("/proc/meminfo");
  for (std::string word; info >> word;) {
    if (uint64_t kibibytes = 0; word == "MemAvailable:" && info >> kibibytes) {
      bytes = kibibytes * 1024;
    }
  }
  return std::min(bytes, ControlGroups().memory_limit().value_or(bytes));
}

}  // namespace synod
