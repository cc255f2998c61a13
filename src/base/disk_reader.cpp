#include "base/disk_reader.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <utility>

#include "base/error.h"

namespace synod {
namespace {

constexpr size_t kThreads = 16;
constexpr size_t kRequestBytes = 2 << 20;

}  // namespace

DiskReader::~DiskReader() {
  {
    const std::lock_guard lock(mutex_);
    stopping_ = true;
  }
  asked_.notify_all();
  for (std::thread& thread : threads_) thread.join();
  for (const auto& [file, descriptor] : descriptors_) close(descriptor);
}

void DiskReader::read(const MappedFile& file, size_t offset, std::span<std::byte> to,
                      Batch& batch) {
  const int descriptor = descriptors_.at(&file);
  for (size_t at = 0; at < to.size(); at += kRequestBytes) {
    {
      const std::lock_guard lock(mutex_);
      queue_.push_back({&file, descriptor, offset + at,
                        to.subspan(at, std::min(kRequestBytes, to.size() - at)), &batch});
      ++batch.unfinished_;
    }
    asked_.notify_one();
  }
}

void DiskReader::open(const MappedFile& file) {
  if (descriptors_.contains(&file)) return;
  while (threads_.size() < kThreads) threads_.emplace_back([this] { work(); });
  const int descriptor = ::open(file.path().c_str(), O_RDONLY | O_CLOEXEC);
  if (descriptor < 0) {
    throw Error("{}: cannot open it: {}.", file.path().string(), std::strerror(errno));
  }
  // Some file systems refuse, and are read through the page cache.
  fcntl(descriptor, F_SETFL, O_DIRECT);
  descriptors_[&file] = descriptor;
}

bool DiskReader::finished(const Batch& batch) {
  const std::lock_guard lock(mutex_);
  return batch.unfinished_ == 0;
}

std::string DiskReader::settle(Batch& batch) {
  std::unique_lock lock(mutex_);
  answered_.wait(lock, [&] { return batch.unfinished_ == 0; });
  return std::exchange(batch.failure_, {});
}

void DiskReader::wait(Batch& batch) {
  if (const std::string failure = settle(batch); !failure.empty()) throw Error("{}", failure);
}

std::string DiskReader::perform(const Request& request) {
  const size_t wanted = std::min(request.to.size(), request.file->size() - request.offset);
  bool may_be_direct = true;
  for (size_t done = 0; done < wanted;) {
    const ssize_t got = pread(request.descriptor, request.to.data() + done,
                              request.to.size() - done, static_cast<off_t>(request.offset + done));
    const int cause = errno;
    if (got > 0) {
      done += got;
    } else if (got < 0 && cause == EINVAL && std::exchange(may_be_direct, false)) {
      fcntl(request.descriptor, F_SETFL, 0);  // its blocks are larger than the alignment
    } else if (got == 0 || cause != EINTR) {
      return fmt::format("{}: cannot read it at byte {}: {}.", request.file->path().string(),
                         request.offset + done,
                         got == 0 ? "it has become shorter" : std::strerror(cause));
    }
  }
  return {};
}

void DiskReader::work() {
  std::unique_lock lock(mutex_);
  while (true) {
    asked_.wait(lock, [&] { return stopping_ || !queue_.empty(); });
    if (stopping_) return;
    const Request request = queue_.front();
    queue_.pop_front();
    lock.unlock();
    std::string failure = perform(request);
    lock.lock();
    if (!failure.empty()) request.batch->failure_ = std::move(failure);
    if (--request.batch->unfinished_ == 0) answered_.notify_all();
  }
}

}  // namespace synod
