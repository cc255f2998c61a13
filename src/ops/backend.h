#pragma once

#include <cstddef>
#include <span>
#include <string>

#include "ops/operation.h"
#include "quant/format.h"

namespace synod {

// What a device can do at best, measured now. Zero where it was not measured.
struct DeviceLimits {
  double bytes_per_second = 0;
  double f32_multiply_adds_per_second = 0;
  double int8_multiply_adds_per_second = 0;  // with 32-bit sums
};

// One kind of device: its memory, and a queue of operations. Work takes effect in the order in
// which it was asked for, but at any time up to the next `download`.
class Backend {
 public:
  virtual ~Backend() = default;

  // "cpu (AVX2, 16 threads)"
  virtual std::string describe() const = 0;
  virtual DeviceLimits measure_limits() { return {}; }

  // Memory aligned to 64 bytes. What is not released lasts as long as the back end.
  virtual Address allocate(size_t bytes) = 0;
  // Queued work may still use it.
  virtual void release(Address address) = 0;
  virtual KvPages allocate_pages(const KvShape& shape, int64_t pages) = 0;
  // Names the layout of those pages, for the disk cache: pages of one kind, shape and size may be
  // exchanged between processes. A back end that spans devices answers for the one that has them.
  virtual std::string page_kind(const KvPages& /*pages*/) const {
    const std::string description = describe();
    return description.substr(0, description.find(' '));
  }

  // The matrices' memory must outlive the back end, which may use it in place.
  virtual Weight load(std::span<const quant::Matrix> matrices) = 0;

  // `from` may be reused as soon as this returns.
  virtual void upload(Address to, std::span<const std::byte> from) = 0;
  virtual void copy(Address to, Address from, size_t bytes) = 0;
  virtual void enqueue(const Operation& operation) = 0;
  // Waits for all queued work.
  virtual void download(std::span<std::byte> to, Address from) = 0;
};

}  // namespace synod
