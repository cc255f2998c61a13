#pragma once

#include <unordered_set>
#include <vector>

#include "backends/cuda/rows.h"
#include "ops/accelerator.h"

namespace synod::cuda {

// A card's allocations, and the way to and from the host. Small uploads and downloads go through a
// ring of shared memory and a kernel, which is quicker than a copy engine for so little.
class Memory {
 public:
  explicit Memory(Queue& queue);
  ~Memory();

  Address allocate(size_t bytes);
  void release(Address address);
  SharedMemory allocate_shared(size_t bytes);
  void release_shared(const SharedMemory& memory);
  bool pin(std::span<const std::byte> pages);

  void upload(Address to, std::span<const std::byte> from);
  // Uploads wait for each other, and must be sent before other work is queued.
  void send_uploads();
  void download(std::span<std::byte> to, Address from);

 private:
  void finish();

  Queue& queue_;
  std::unordered_set<void*> blocks_;
  std::unordered_set<void*> shared_;
  std::vector<void*> pinned_;
  SharedMemory ring_;
  size_t ring_used_ = 0;
  SharedMemory results_;
  std::vector<Piece> uploads_;
};

}  // namespace synod::cuda
