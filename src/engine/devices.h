// The host's back ends that `--device` can name. GPUs are in placement/gpus.h.
#pragma once

#include <memory>
#include <string_view>

#include "base/thread_pool.h"
#include "ops/backend.h"

namespace synod {

struct Device {
  std::string_view name;
  bool is_cpu;  // and not a reference, whose attention cache is F32
  std::unique_ptr<Backend> (*open)(ThreadPool& pool);
};

// Throws a UsageError for a name that is no device.
const Device& find_device(std::string_view name);

}  // namespace synod
