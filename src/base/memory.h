// Memory straight from the operating system.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

namespace synod {

// Zeroed, page-aligned memory that takes up RAM only where it has been touched.
class PageMemory {
 public:
  PageMemory() = default;
  // Throws an Error when the system refuses.
  explicit PageMemory(size_t bytes);
  ~PageMemory();
  PageMemory(PageMemory&& other) noexcept;
  PageMemory& operator=(PageMemory&& other) noexcept;

  std::byte* data() const { return bytes_.data(); }
  size_t size() const { return bytes_.size(); }

  // Room for `count` values. Growing loses the contents.
  template <class T>
  T* reserve(size_t count) {
    if (count * sizeof(T) > size()) *this = PageMemory(count * sizeof(T));
    return reinterpret_cast<T*>(data());
  }

 private:
  std::span<std::byte> bytes_;
};

// Asks that part of a mapped file be read into huge pages, where the file system can. Pages that
// are cached already stay as they are.
void prefer_huge_pages(std::span<const std::byte> mapped);
// Reads part of a mapped file now, so that later reads do not fault.
void page_in(std::span<const std::byte> mapped);
// Reads it and keeps it in memory. False if the system refuses.
bool lock_in(std::span<const std::byte> memory);
// Takes pages that have not been touched yet from a NUMA node. When that is full, `strict` frees
// its page cache, and else they come from another node.
void bind_to_node(std::span<const std::byte> memory, int node, bool strict);

}  // namespace synod
