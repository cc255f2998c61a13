#pragma once

#include <functional>
#include <vector>

#include "ops/reference.h"

namespace synod {

// A test device. It computes as the reference does, but like a GPU at its laziest: nothing happens
// until a download, and new memory holds NaNs. Code that counts on work being done gets those.
class DeferredBackend : public ReferenceBackend {
 public:
  std::string describe() const override { return "deferred"; }
  Address allocate(size_t bytes) override;
  void release(Address address) override;
  void upload(Address to, std::span<const std::byte> from) override;
  void copy(Address to, Address from, size_t bytes) override;
  void enqueue(const Operation& operation) override;
  void download(std::span<std::byte> to, Address from) override;

 private:
  std::vector<std::function<void()>> queue_;
};

}  // namespace synod
