#include "base/seating.h"

#include <hwloc.h>

#include <algorithm>
#include <map>
#include <memory>
#include <thread>

#include "base/machine.h"

namespace synod {
namespace {

struct Core {
  Seat processors;
  int node = -1;
  uint64_t node_memory = 0;
  int kind = 0;  // higher is faster
};

// The node with memory of its own whose processors are the fewest that include the core's.
hwloc_obj_t nearest_node(hwloc_topology_t topology, hwloc_obj_t core) {
  hwloc_obj_t best = nullptr;
  for (hwloc_obj_t node = nullptr;
       (node = hwloc_get_next_obj_by_type(topology, HWLOC_OBJ_NUMANODE, node)) != nullptr;) {
    if (node->attr->numanode.local_memory == 0) continue;
    if (!hwloc_bitmap_isincluded(core->cpuset, node->cpuset)) continue;
    if (!best || hwloc_bitmap_weight(node->cpuset) < hwloc_bitmap_weight(best->cpuset)) best = node;
  }
  return best;
}

// Neighbours in the list are neighbours in the machine. Empty if the system does not say.
std::vector<Core> list_cores(NumaMode numa) {
  std::vector<Core> cores;
  hwloc_topology_t topology = nullptr;
  if (hwloc_topology_init(&topology) != 0) return cores;
  const std::unique_ptr<hwloc_topology, void (*)(hwloc_topology_t)> owner(topology,
                                                                          hwloc_topology_destroy);
  // hwloc's look at x86 processors runs on each in turn, and so waits for busy ones.
  hwloc_topology_set_components(topology, HWLOC_TOPOLOGY_COMPONENTS_FLAG_BLACKLIST, "x86");
  if (hwloc_topology_load(topology) != 0) return cores;

  const std::unique_ptr<hwloc_bitmap_s, void (*)(hwloc_bitmap_t)> set(hwloc_bitmap_alloc(),
                                                                      hwloc_bitmap_free);
  int home = -1;
  if (hwloc_get_last_cpu_location(topology, set.get(), HWLOC_CPUBIND_THREAD) == 0) {
    home = hwloc_bitmap_first(set.get());
  }
  if (hwloc_get_cpubind(topology, set.get(), HWLOC_CPUBIND_PROCESS) == 0) {
    hwloc_topology_restrict(topology, set.get(), 0);
  }

  const int depth = hwloc_get_type_or_below_depth(topology, HWLOC_OBJ_CORE);
  for (hwloc_obj_t at = nullptr;
       (at = hwloc_get_next_obj_by_depth(topology, depth, at)) != nullptr;) {
    Core& core = cores.emplace_back();
    for (int cpu = -1; (cpu = hwloc_bitmap_next(at->cpuset, cpu)) >= 0;) {
      core.processors.push_back(cpu);
    }
    core.kind = hwloc_cpukinds_get_by_cpuset(topology, at->cpuset, 0);
    if (hwloc_obj_t node = nearest_node(topology, at)) {
      core.node = static_cast<int>(node->os_index);
      core.node_memory = node->attr->numanode.local_memory;
    }
  }

  if (numa == NumaMode::isolate && !cores.empty()) {
    int node = cores.front().node;
    for (const Core& core : cores) {
      if (std::ranges::count(core.processors, home) > 0) node = core.node;
    }
    std::erase_if(cores, [&](const Core& core) { return core.node != node; });
  }
  return cores;
}

// On a processor with two kinds of core, the slow ones are for threads that the rest cannot seat.
// Kinds that differ only in their top speed have the same number of processors a core.
void drop_slow_cores(std::vector<Core>& cores, int threads) {
  const Core slowest = *std::ranges::min_element(cores, {}, &Core::kind);
  const auto slow = [&](const Core& core) { return core.kind == slowest.kind; };
  const Core fastest = *std::ranges::max_element(cores, {}, &Core::kind);
  if (fastest.node != slowest.node || fastest.processors.size() <= slowest.processors.size())
    return;
  if (std::ssize(cores) - std::ranges::count_if(cores, slow) >= threads) std::erase_if(cores, slow);
}

std::vector<Seat> deal(const std::vector<Core>& cores, int64_t threads) {
  const int64_t count = std::ssize(cores);
  std::vector<Seat> seats(threads);
  for (int64_t thread = 0; thread < threads; ++thread) {
    // Threads that outnumber the cores share them all.
    const int64_t first = threads > count ? 0 : count * thread / threads;
    const int64_t end = threads > count ? count : count * (thread + 1) / threads;
    for (int64_t c = first; c < end; ++c) {
      seats[thread].insert(seats[thread].end(), cores[c].processors.begin(),
                           cores[c].processors.end());
    }
  }
  return seats;
}

}  // namespace

int usable_cores(NumaMode numa) {
  auto cores = static_cast<int>(list_cores(numa).size());
  if (cores == 0) cores = static_cast<int>(std::max(1U, std::thread::hardware_concurrency()));
  return std::min(cores, ControlGroups().processor_quota().value_or(cores));
}

std::vector<Team> seat_threads(int threads, NumaMode numa) {
  std::vector<Core> cores = list_cores(numa);
  if (cores.empty()) return {{.seats = std::vector<Seat>(threads)}};
  drop_slow_cores(cores, threads);

  std::map<int, std::vector<Core>> nodes;
  for (const Core& core : cores) nodes[core.node].push_back(core);
  // A node with no thread would leave its memory unused, and one with no memory has none to read.
  if (numa == NumaMode::numactl || nodes.size() == 1 || nodes.contains(-1) ||
      threads < std::ssize(nodes)) {
    return {{.seats = deal(cores, threads)}};
  }

  // Each further thread goes where it leaves the most cores for each.
  std::map<int, double> seated;
  for (const auto& [node, its_cores] : nodes) seated[node] = 1;
  for (int64_t left = threads - std::ssize(nodes); left > 0; --left) {
    const auto room = [&](const auto& node) {
      return static_cast<double>(node.second.size()) / (seated[node.first] + 1);
    };
    ++seated[std::ranges::max_element(nodes, {}, room)->first];
  }
  std::vector<Team> teams;
  teams.reserve(nodes.size());
  for (const auto& [node, its_cores] : nodes) {
    teams.push_back(
        {node, its_cores[0].node_memory, deal(its_cores, static_cast<int64_t>(seated[node]))});
  }
  return teams;
}

}  // namespace synod
