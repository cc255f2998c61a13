// The routed experts in the host's memory, and the CPU's work on them.
#pragma once

#include <memory>
#include <span>
#include <vector>

#include "base/thread_pool.h"
#include "experts/experts.h"

namespace synod {

enum class Residence {
  mapped,  // where the checkpoint mapped them
  read,    // in anonymous memory with huge pages, split over the pool's NUMA nodes
  disk,    // too large for memory: those used most are cached, and the rest read when chosen
};

// A range of every expert's inner width. The outputs of a layer's shares add up to the whole.
struct HostShare {
  ExpertMatrices matrices;
  // If they were read: whole pages, which a device may pin once the store has loaded. Expert e lies
  // at e * layout.bytes, in the ExpertLayout of these matrices. Otherwise empty.
  std::span<const std::byte> memory;
};

// One layer's experts. As `Experts` it serves a model that runs on the CPU.
class HostLayer : public Experts {
 public:
  // One for each NUMA node that has a part if they were read, and otherwise the mapped matrices.
  virtual std::span<const HostShare> shares() const = 0;

  // op::Experts on the pool's threads, at once, for tensors in the host's memory. Throws an Error
  // if the disk fails.
  virtual void run(Tensor out, Tensor x, const Routes& routes) = 0;

  void begin(Ops&, Tensor x, const Routes& routes) override {
    x_ = x;
    routes_ = routes;
  }
  void finish(Ops&, Tensor residual) override { run(residual, x_, routes_); }

 private:
  Tensor x_;
  Routes routes_;
};

class HostStore {
 public:
  using OpenBackend = std::unique_ptr<Backend> (*)(ThreadPool& pool);

  struct Options {
    Residence residence = Residence::mapped;
    uint64_t cache_bytes = 0;  // for Residence::disk
    bool lock = false;         // whether to forbid the system to take their pages away
  };

  // `open` gives a CPU back end. The pool outlives the store, and the store its layers' use.
  HostStore(ThreadPool& pool, OpenBackend open, const Options& options);
  ~HostStore();

  // Reads nothing yet, but the shares' addresses are final.
  std::unique_ptr<HostLayer> add(const ExpertMatrices& matrices);

  // After the last `add` and before any `run`: brings the experts into memory, in parallel, and
  // logs progress when that takes long. Throws an Error if the disk fails.
  void load();

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace synod
