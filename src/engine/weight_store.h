#pragma once

#include <deque>
#include <map>
#include <string>
#include <vector>

#include "base/memory.h"
#include "base/thread_pool.h"
#include "models/loader.h"

namespace synod {

// Hands a model's weights to its back end, and counts them. They stay where the checkpoint mapped
// them, but for the dense matrices that must be transposed or were asked to be rounded.
class WeightStore : public WeightSink {
 public:
  struct Totals {
    uint64_t weights = 0;
    uint64_t dense_bytes = 0;
    uint64_t expert_bytes = 0;
    std::map<std::string, uint64_t> bytes_by_format;
  };

  // With no pool it only plans: sizes and formats come out right, and no weight is read.
  WeightStore(Backend& backend, bool dense_as_q8_0, ThreadPool* pool)
      : backend_(backend), dense_as_q8_0_(dense_as_q8_0), pool_(pool) {}

  Weight place(std::span<const quant::Matrix> matrices, Use use) override;
  std::unique_ptr<Experts> place(const ExpertMatrices& matrices) override;
  Tensor place(std::span<const float> values) override;
  bool wants_values() const override { return pool_ != nullptr; }
  void warn(const std::string& message) override;

  const Totals& totals() const { return totals_; }

  // Reads the mapped dense weights from disk now, and the experts too if asked, logging progress
  // when that takes long.
  void page_in_weights(bool experts);

 private:
  using Ranges = std::vector<std::span<const std::byte>>;

  void transpose(std::vector<quant::Matrix>& matrices);
  void round_to_q8_0(quant::Matrix& matrix);
  std::byte* allocate(int64_t bytes);
  void count(const quant::Matrix& matrix, uint64_t& bytes);

  Backend& backend_;
  bool dense_as_q8_0_;
  ThreadPool* pool_;
  Totals totals_;
  std::deque<PageMemory> converted_;
  std::span<std::byte> unused_;  // of the last of those
  Ranges dense_ranges_;
  Ranges expert_ranges_;
};

}  // namespace synod
