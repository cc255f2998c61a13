#include "ops/deferred.h"

#include <algorithm>
#include <cstring>

namespace synod {

Address DeferredBackend::allocate(size_t bytes) {
  // Only the start of a large block, since an attention cache is mostly never touched.
  constexpr size_t kPoisoned = 4 << 20;
  const Address address = ReferenceBackend::allocate(bytes);
  std::memset(reinterpret_cast<void*>(address), 0xFF, std::min(bytes, kPoisoned));
  return address;
}

void DeferredBackend::release(Address address) {
  queue_.emplace_back([this, address] { ReferenceBackend::release(address); });
}

void DeferredBackend::upload(Address to, std::span<const std::byte> from) {
  queue_.emplace_back([this, to, copy = std::vector(from.begin(), from.end())] {
    ReferenceBackend::upload(to, copy);
  });
}

void DeferredBackend::copy(Address to, Address from, size_t bytes) {
  queue_.emplace_back([=, this] { ReferenceBackend::copy(to, from, bytes); });
}

void DeferredBackend::enqueue(const Operation& operation) {
  queue_.emplace_back([this, operation] { ReferenceBackend::enqueue(operation); });
}

void DeferredBackend::download(std::span<std::byte> to, Address from) {
  for (const auto& work : queue_) work();
  queue_.clear();
  ReferenceBackend::download(to, from);
}

}  // namespace synod
