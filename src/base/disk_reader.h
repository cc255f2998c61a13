#pragma once

#include <condition_variable>
#include <deque>
#include <map>
#include <mutex>
#include <span>
#include <string>
#include <thread>
#include <vector>

#include "base/mapped_file.h"

namespace synod {

// Reads parts of mapped files into other memory in the background, many large requests at a time.
// It bypasses the page cache, which would cost a copy and push everything else out of memory.
class DiskReader {
 public:
  // Of offsets, sizes and destinations.
  static constexpr size_t kAlignment = 4096;

  // Some reads that are waited for together.
  class Batch {
    friend DiskReader;
    int unfinished_ = 0;
    std::string failure_;
  };

  DiskReader() = default;
  // Drops the reads that have not started.
  ~DiskReader();

  // Before any read of it. Throws an Error that names the file.
  void open(const MappedFile& file);

  // Reads start in order. `to` may reach past the file's end, to the next aligned place.
  void read(const MappedFile& file, size_t offset, std::span<std::byte> to, Batch& batch);
  bool finished(const Batch& batch);
  // Waits, and says why a read failed, or nothing. The batch can then be used again.
  std::string settle(Batch& batch);
  // The same, but throws that as an Error.
  void wait(Batch& batch);

 private:
  struct Request {
    const MappedFile* file;
    int descriptor;
    size_t offset;
    std::span<std::byte> to;
    Batch* batch;
  };

  // Why it failed, or nothing.
  static std::string perform(const Request& request);
  void work();

  std::mutex mutex_;
  std::condition_variable asked_;
  std::condition_variable answered_;
  std::deque<Request> queue_;
  bool stopping_ = false;
  std::map<const MappedFile*, int> descriptors_;
  std::vector<std::thread> threads_;
};

}  // namespace synod
