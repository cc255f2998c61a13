#pragma once

#include <memory>
#include <optional>
#include <unordered_set>

#include "engine/placement/card_memory.h"
#include "engine/placement/host_detour.h"
#include "engine/placement/page_router.h"
#include "ops/ops.h"

namespace synod {

struct StepShape {
  int64_t rows = 0;
  int64_t logit_rows = 0;
  size_t input_bytes = 0;
  int64_t pages = 0;  // one more than the highest that it uses
};

// One GPU, as the back end of its layers. It sends attention over the host's pages, and a look-up
// in the host's table, to the host.
class CardSite : public Backend {
 public:
  // Throws an UnusableDevice.
  CardSite(const Plan& plan, int card, Backend& host, ThreadPool& pool, const PageRouter& router);

  Accelerator& device() { return *device_; }
  Ops& ops() { return ops_; }
  HybridExperts& experts();

  // Once weights and pages are in place. Throws OutOfDeviceMemory.
  void start(std::vector<KvPages> pages, int64_t page_count);
  void use_pages(int64_t count);
  void begin_step(const StepShape& shape);
  void end_step();

  std::string describe() const override { return device_->describe(); }
  DeviceLimits measure_limits() override { return device_->measure_limits(); }
  Address allocate(size_t bytes) override;
  void release(Address address) override;
  KvPages allocate_pages(const KvShape& shape, int64_t pages) override {
    return device_->allocate_pages(shape, pages);
  }
  Weight load(std::span<const quant::Matrix> matrices) override;
  void upload(Address to, std::span<const std::byte> from) override { device_->upload(to, from); }
  void copy(Address to, Address from, size_t bytes) override { device_->copy(to, from, bytes); }
  void enqueue(const Operation& operation) override;
  void download(std::span<std::byte> to, Address from) override { device_->download(to, from); }

 private:
  template <class Attention>
  void attend(Attention op);

  const Plan& plan_;
  const Placement::Card& card_;
  ThreadPool& pool_;
  const PageRouter& router_;
  std::unique_ptr<Accelerator> device_;
  HostDetour detour_;
  Ops ops_;
  std::optional<HybridExperts> experts_;
  std::optional<CardMemory> memory_;
  std::unordered_set<const void*> weights_;
  bool in_step_ = false;
};

}  // namespace synod
