#include "backends/cuda/memory.h"

#include <algorithm>
#include <cstring>

#include "base/bits.h"

namespace synod::cuda {
namespace {

constexpr size_t kRingBytes = 8 << 20;

}  // namespace

Memory::Memory(Queue& queue) : queue_(queue) {
  const SharedMemory both = allocate_shared(2 * kRingBytes);
  ring_ = {both.host.first(kRingBytes), both.address};
  results_ = {both.host.last(kRingBytes), both.address + kRingBytes};
  uploads_.reserve(kMostPieces);
}

Memory::~Memory() {
  cudaSetDevice(queue_.device());
  cudaDeviceSynchronize();
  for (void* block : blocks_) cudaFree(block);
  for (void* block : shared_) cudaFreeHost(block);
  for (void* pages : pinned_) cudaHostUnregister(pages);
}

void Memory::finish() {
  send_uploads();
  queue_.finish();
  ring_used_ = 0;
}

Address Memory::allocate(size_t bytes) {
  queue_.select();
  void* block = nullptr;
  check(cudaMalloc(&block, std::max<size_t>(bytes, 1)), "allocating on the card");
  blocks_.insert(block);
  return reinterpret_cast<Address>(block);
}

void Memory::release(Address address) {
  auto* block = reinterpret_cast<void*>(address);
  SYNOD_CHECK(blocks_.contains(block));
  finish();
  blocks_.erase(block);
  check(cudaFree(block), "freeing memory");
}

SharedMemory Memory::allocate_shared(size_t bytes) {
  queue_.select();
  void* block = nullptr;
  check(cudaHostAlloc(&block, std::max<size_t>(bytes, 1),
                      cudaHostAllocMapped | cudaHostAllocPortable),
        "allocating pinned memory");
  shared_.insert(block);
  // Every supported card shares the host's addresses.
  return {{static_cast<std::byte*>(block), bytes}, reinterpret_cast<Address>(block)};
}

void Memory::release_shared(const SharedMemory& memory) {
  SYNOD_CHECK(shared_.contains(memory.host.data()));
  finish();
  shared_.erase(memory.host.data());
  check(cudaFreeHost(memory.host.data()), "freeing pinned memory");
}

bool Memory::pin(std::span<const std::byte> pages) {
  queue_.select();
  void* start = const_cast<std::byte*>(pages.data());
  const cudaError_t status = cudaHostRegister(start, pages.size(), cudaHostRegisterPortable);
  if (status == cudaSuccess) {
    pinned_.push_back(start);
  } else {
    cudaGetLastError();
  }
  // Another card may have pinned it for all.
  return status == cudaSuccess || status == cudaErrorHostMemoryAlreadyRegistered;
}

void Memory::upload(Address to, std::span<const std::byte> from) {
  if (from.empty()) return;
  if (from.size() > kRingBytes / 2) {
    finish();
    check(cudaMemcpyAsync(reinterpret_cast<void*>(to), from.data(), from.size(),
                          cudaMemcpyHostToDevice, queue_.stream()),
          "copying to the card");
    return finish();
  }
  if (ring_used_ + from.size() > kRingBytes) finish();
  if (uploads_.size() == kMostPieces || std::ranges::any_of(uploads_, [&](const Piece& piece) {
        return piece.to < to + from.size() && to < piece.to + piece.bytes;
      })) {
    send_uploads();
  }
  std::memcpy(&ring_.host[ring_used_], from.data(), from.size());
  uploads_.push_back({to, ring_.address + ring_used_, from.size()});
  ring_used_ += round_up(std::ssize(from), 64);
}

// By themselves, since their sizes change from step to step.
void Memory::send_uploads() {
  if (uploads_.empty()) return;
  queue_.flush();
  copy(queue_, uploads_);
  uploads_.clear();
  queue_.flush(false);
}

void Memory::download(std::span<std::byte> to, Address from) {
  send_uploads();
  for (size_t done = 0; done < to.size(); done += kRingBytes) {
    const Piece piece = {results_.address, from + done, std::min(kRingBytes, to.size() - done)};
    copy(queue_, {&piece, 1});
    finish();
    std::memcpy(&to[done], results_.host.data(), piece.bytes);
  }
  if (to.empty()) finish();
}

}  // namespace synod::cuda
