// The GPUs that `--device` can name.
#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "engine/plan.h"
#include "ops/accelerator.h"

namespace synod {

struct Gpu {
  std::string name;  // "cuda0"
  AcceleratorInfo info;
  uint64_t memory = 0;       // that a plan may use
  bool exact_pages = false;  // it caches F32 numbers, whatever their type says
  std::function<std::unique_ptr<Accelerator>()> open;  // null if it is only described
};

// What `Gpu::open` throws for a device that is not to be trusted. It is not listed again.
class UnusableDevice : public Error {
 public:
  using Error::Error;
};

struct DeviceChoice {
  std::string name;  // "cuda", or the host's if there are no GPUs
  std::string host;  // for find_device
  std::vector<Gpu> gpus;
};

// Throws an Error for a GPU that is named and absent.
DeviceChoice choose_devices(const EngineOptions& options);
// Whether all the GPUs in a list such as "CUDA0,CUDA1" are there.
bool has_gpus(std::string_view names);

// Those of this build, best first.
std::vector<const AcceleratorKind*> accelerator_kinds();
// A line for each GPU, or for each kind's reason to have none, and one for the CPU.
std::string list_devices();

}  // namespace synod
