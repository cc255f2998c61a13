// HTTP/1.1 over TCP, with a thread for each connection.
#pragma once

#include <atomic>
#include <cstdint>
#include <list>
#include <thread>

#include "server/dispatcher.h"
#include "server/server_options.h"
#include "server/socket.h"

namespace synod {

// Destroying it waits for its connections, which end once the stop signal is raised and their
// routes have returned.
class Transport {
 public:
  Transport(const ServerOptions& options, const Dispatcher& dispatcher, const StopSignal& stop)
      : options_(options), dispatcher_(dispatcher), stop_(stop) {}

  // Takes connections until the stop signal.
  void run(Listener& listener);

 private:
  class Connection;
  struct Worker {
    std::atomic<bool> done = false;
    std::jthread thread;
  };

  const ServerOptions& options_;
  const Dispatcher& dispatcher_;
  const StopSignal& stop_;
  std::atomic<int> connections_ = 0;      // but for those that are being turned away
  std::atomic<uint64_t> body_bytes_ = 0;  // of all requests in progress
  std::list<Worker> workers_;
};

}  // namespace synod
