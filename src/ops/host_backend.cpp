#include "ops/host_backend.h"

#include <algorithm>

namespace synod {

Address HostBackend::allocate(size_t bytes) {
  PageMemory memory(bytes);
  const auto address = reinterpret_cast<Address>(memory.data());
  memory_.emplace(address, std::move(memory));
  return address;
}

void HostBackend::release(Address address) { memory_.erase(address); }

Weight HostBackend::load(std::span<const quant::Matrix> matrices) {
  const auto& kept = weights_.emplace_back(matrices.begin(), matrices.end());
  Weight weight = {.handle = kept.data(), .count = std::ssize(kept), .cols = kept.at(0).cols};
  for (const quant::Matrix& matrix : kept) {
    SYNOD_CHECK(matrix.cols == weight.cols);
    weight.rows += matrix.rows;
  }
  return weight;
}

void HostBackend::upload(Address to, std::span<const std::byte> from) {
  std::copy(from.begin(), from.end(), reinterpret_cast<std::byte*>(to));
}

void HostBackend::copy(Address to, Address from, size_t bytes) {
  std::copy_n(reinterpret_cast<const std::byte*>(from), bytes, reinterpret_cast<std::byte*>(to));
}

void HostBackend::download(std::span<std::byte> to, Address from) {
  std::copy_n(reinterpret_cast<const std::byte*>(from), to.size(), to.begin());
}

}  // namespace synod
