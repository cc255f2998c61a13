#include "base/memory.h"

#include <linux/mempolicy.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <bitset>
#include <cerrno>
#include <cstring>
#include <utility>

#include "base/error.h"
#include "base/units.h"

namespace synod {
namespace {

uintptr_t page_size() { return sysconf(_SC_PAGESIZE); }

bool advise(std::span<const std::byte> range, int advice) {
  const size_t lead = reinterpret_cast<uintptr_t>(range.data()) % page_size();
  return madvise(const_cast<std::byte*>(range.data()) - lead, range.size() + lead, advice) == 0;
}

}  // namespace

PageMemory::PageMemory(size_t bytes) {
  if (bytes == 0) return;
  void* address = mmap(nullptr, bytes, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (address == MAP_FAILED) {
    throw Error("Cannot reserve {} of memory: {}. A smaller context (-c) or step (-ub) needs less.",
                format_bytes(bytes), std::strerror(errno));
  }
  bytes_ = {static_cast<std::byte*>(address), bytes};
  advise(bytes_, MADV_HUGEPAGE);
}

PageMemory::~PageMemory() {
  if (data()) munmap(data(), size());
}

PageMemory::PageMemory(PageMemory&& other) noexcept : bytes_(std::exchange(other.bytes_, {})) {}

PageMemory& PageMemory::operator=(PageMemory&& other) noexcept {
  std::swap(bytes_, other.bytes_);
  return *this;
}

void prefer_huge_pages(std::span<const std::byte> mapped) { advise(mapped, MADV_HUGEPAGE); }

void page_in(std::span<const std::byte> mapped) {
  // Kernels before 5.14 can only be asked to read ahead.
  if (!advise(mapped, MADV_POPULATE_READ)) advise(mapped, MADV_WILLNEED);
}

bool lock_in(std::span<const std::byte> memory) { return mlock(memory.data(), memory.size()) == 0; }

void bind_to_node(std::span<const std::byte> memory, int node, bool strict) {
  std::bitset<1024> nodes;
  nodes.set(node);
  // Containers may refuse. Pages then come from the node of the thread that first touches them.
  syscall(SYS_mbind, memory.data(), memory.size(), strict ? MPOL_BIND : MPOL_PREFERRED, &nodes,
          nodes.size() + 1, 0);
}

}  // namespace synod
