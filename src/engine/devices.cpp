#include "engine/devices.h"

#include "backends/cpu/cpu_backend.h"
#include "ops/deferred.h"
#include "ops/reference.h"

namespace synod {
namespace {

template <class T>
std::unique_ptr<Backend> open_plain(ThreadPool&) {
  return std::make_unique<T>();
}

constexpr Device kDevices[] = {
    {"cpu", true, cpu::open},
    {"cpu-portable", true, cpu::open_portable},
    {"reference", false, open_plain<ReferenceBackend>},
    {"deferred", false, open_plain<DeferredBackend>},
};

}  // namespace

const Device& find_device(std::string_view name) {
  for (const Device& device : kDevices) {
    if (name == device.name) return device;
  }
  throw UsageError("--device: '{}' is not one of auto, cpu, cuda, vulkan and reference.", name);
}

}  // namespace synod
