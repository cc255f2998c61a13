// TCP, with waits that end at a time-out or when the server stops.
#pragma once

#include <atomic>
#include <chrono>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace synod {

class Descriptor {
 public:
  explicit Descriptor(int value) : value_(value) {}
  Descriptor(Descriptor&& other) noexcept : value_(std::exchange(other.value_, -1)) {}
  ~Descriptor();

  int get() const { return value_; }

 private:
  int value_;
};

// Once raised it stays so, and wakes every socket's wait.
class StopSignal {
 public:
  StopSignal();

  // Safe in a signal handler.
  void raise();
  bool raised() const { return raised_; }
  int descriptor() const { return event_.get(); }

 private:
  Descriptor event_;
  std::atomic<bool> raised_ = false;
};

class Socket {
 public:
  using Duration = std::chrono::milliseconds;
  enum class Outcome { data, closed, timed_out, stopped };

  Socket(Descriptor descriptor, std::string peer, const StopSignal& stop)
      : descriptor_(std::move(descriptor)), peer_(std::move(peer)), stop_(stop) {}

  const std::string& peer() const { return peer_; }

  // Appends what has arrived to `buffer`.
  Outcome read(std::string& buffer, Duration timeout);
  // False if the peer has left, or has taken nothing for `timeout` (for a second, once stopping).
  bool write(std::string_view data, Duration timeout);
  bool peer_left() const;
  // Ends the sending side, then discards input for a while. Closing with input unread would reset
  // the connection, and the peer could lose the response.
  void linger();

 private:
  Outcome wait(short events, Duration timeout, bool until_stop) const;

  Descriptor descriptor_;
  std::string peer_;
  const StopSignal& stop_;
};

class Listener {
 public:
  // Listens on each address of `host`. Throws an Error.
  Listener(const std::string& host, uint16_t port, const StopSignal& stop);

  // "http://127.0.0.1:8080"
  const std::string& url() const { return url_; }
  bool loopback_only() const { return loopback_only_; }

  // Nothing once the server stops.
  std::optional<Socket> accept();
  void close() { sockets_.clear(); }

 private:
  std::vector<Descriptor> sockets_;
  std::string url_;
  bool loopback_only_ = true;
  const StopSignal& stop_;
};

}  // namespace synod
