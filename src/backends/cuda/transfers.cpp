#include "backends/cuda/transfers.h"

namespace synod::cuda {
namespace {

constexpr const char* kWaiting = "waiting for the card";

class CudaEvent : public Event {
 public:
  CudaEvent() {
    check(cudaEventCreateWithFlags(&event_, cudaEventDisableTiming), "making an event");
  }
  ~CudaEvent() override { cudaEventDestroy(event_); }

  static cudaEvent_t of(Event& event) { return static_cast<CudaEvent&>(event).event_; }

  bool reached() override {
    const cudaError_t status = cudaEventQuery(event_);
    if (status != cudaErrorNotReady) check(status, kWaiting);
    return status == cudaSuccess;
  }

  void wait() override { check(cudaEventSynchronize(event_), kWaiting); }

 private:
  cudaEvent_t event_ = nullptr;
};

class Transfers : public TransferQueue {
 public:
  explicit Transfers(int device) : device_(device) {
    select();
    check(cudaStreamCreateWithFlags(&stream_, cudaStreamNonBlocking), "making a stream");
  }

  ~Transfers() override {
    cudaStreamSynchronize(stream_);
    cudaStreamDestroy(stream_);
  }

  void copy(Address to, std::span<const std::byte> from) override {
    select();
    check(cudaMemcpyAsync(reinterpret_cast<void*>(to), from.data(), from.size(),
                          cudaMemcpyHostToDevice, stream_),
          "copying to the card");
  }

  void signal(Event& event) override {
    select();
    cuda::signal(stream_, event);
  }

  void await(Event& event) override {
    select();
    cuda::await(stream_, event);
  }

 private:
  // Or a new thread would open the first card too.
  void select() const { check(cudaSetDevice(device_), "choosing the card"); }

  int device_;
  cudaStream_t stream_ = nullptr;
};

}  // namespace

std::unique_ptr<Event> make_event() { return std::make_unique<CudaEvent>(); }

std::unique_ptr<TransferQueue> make_transfer_queue(int device) {
  return std::make_unique<Transfers>(device);
}

void signal(cudaStream_t stream, Event& event) {
  check(cudaEventRecord(CudaEvent::of(event), stream), "signalling an event");
}

void await(cudaStream_t stream, Event& event) {
  check(cudaStreamWaitEvent(stream, CudaEvent::of(event), 0), kWaiting);
}

}  // namespace synod::cuda
