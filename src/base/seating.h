// Which processors a pool's threads run on.
#pragma once

#include <cstdint>
#include <vector>

namespace synod {

enum class NumaMode : uint8_t {
  distribute,  // a team of threads on each node
  isolate,     // only the node that this thread is on
  numactl,     // one team, and memory as the process's policy has it
};

// The processors that a thread may use, by the system's numbers. Empty: any.
using Seat = std::vector<int>;

// The threads of one NUMA node.
struct Team {
  int node = -1;        // the system's number, or -1 where memory is not to be bound
  uint64_t memory = 0;  // the node's
  std::vector<Seat> seats;
};

// Physical cores within the affinity mask and the control group's quota: a core's second thread
// adds nothing to kernels that already fill it.
int usable_cores(NumaMode numa = NumaMode::distribute);

// Deals all the usable cores out to the threads, so that no two share one. With a thread for each
// core that pins them. With fewer, the system picks an idle core of each thread's share, so that
// several processes spread out. hwloc's HWLOC_SYNTHETIC replaces the machine, for tests.
std::vector<Team> seat_threads(int threads, NumaMode numa = NumaMode::distribute);

}  // namespace synod
