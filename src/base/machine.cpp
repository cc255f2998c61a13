#include "base/machine.h"

#include <hwloc.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <string>
#include <thread>
#include <vector>

#include "base/bits.h"

namespace synod {
namespace {

// This process's control group (version 2) and its ancestors, each of which can limit it.
std::vector<std::filesystem::path> control_groups() {
  std::vector<std::filesystem::path> folders = {"/sys/fs/cgroup"};
  std::ifstream file("/proc/self/cgroup");
  for (std::string line; std::getline(file, line);) {
    if (!line.starts_with("0::/")) continue;
    for (const auto& part : std::filesystem::path(line.substr(4))) {
      folders.push_back(folders.back() / part);
    }
  }
  return folders;
}

int bound_cores() {
  int cores = 0;
  hwloc_topology_t topology = nullptr;
  if (hwloc_topology_init(&topology) != 0) return cores;
  hwloc_topology_set_flags(
      topology, HWLOC_TOPOLOGY_FLAG_IS_THISSYSTEM | HWLOC_TOPOLOGY_FLAG_RESTRICT_TO_CPUBINDING);
  if (hwloc_topology_load(topology) == 0)
    cores = hwloc_get_nbobjs_by_type(topology, HWLOC_OBJ_CORE);
  hwloc_topology_destroy(topology);
  return cores;
}

int count_cores() {
  int64_t cores = bound_cores();
  if (cores <= 0) cores = std::max(1U, std::thread::hardware_concurrency());
  for (const auto& group : control_groups()) {
    int64_t quota = 0;
    int64_t period = 0;
    if (std::ifstream(group / "cpu.max") >> quota >> period && quota > 0 && period > 0) {
      cores = std::min(cores, ceil_div(quota, period));
    }
  }
  return static_cast<int>(cores);
}

}  // namespace

int usable_cores() {
  static const int cores = count_cores();
  return cores;
}

uint64_t usable_memory() {
  uint64_t bytes = static_cast<uint64_t>(sysconf(_SC_PHYS_PAGES)) * sysconf(_SC_PAGESIZE);
  std::ifstream info("/proc/meminfo");
  for (std::string word; info >> word;) {
    if (uint64_t kibibytes = 0; word == "MemAvailable:" && info >> kibibytes) {
      bytes = kibibytes * 1024;
    }
  }
  for (const auto& group : control_groups()) {
    if (uint64_t limit = 0; std::ifstream(group / "memory.max") >> limit) {
      bytes = std::min(bytes, limit);
    }
  }
  return bytes;
}

}  // namespace synod
