// What this process may use of the machine, within its affinity mask and control group.
#pragma once

#include <cstdint>

namespace synod {

// Physical cores: a core's second thread adds nothing to kernels that already fill it.
int usable_cores();

// Bytes that can be had without swapping, the page cache included.
uint64_t usable_memory();

}  // namespace synod
