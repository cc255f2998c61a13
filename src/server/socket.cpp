#include "server/socket.h"

#include <netdb.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/eventfd.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <limits>
#include <memory>
#include <system_error>
#include <thread>

#include "base/error.h"

namespace synod {
namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

std::string reason(int code) { return std::generic_category().message(code); }

void set_option(const Descriptor& socket, int level, int name, int value) {
  setsockopt(socket.get(), level, name, &value, sizeof value);
}

std::string address_text(const sockaddr* address, socklen_t size) {
  std::array<char, NI_MAXHOST> text{};
  getnameinfo(address, size, text.data(), text.size(), nullptr, 0, NI_NUMERICHOST);
  return text.data();
}

in_port_t& port_of(sockaddr* address) {
  return address->sa_family == AF_INET6 ? reinterpret_cast<sockaddr_in6*>(address)->sin6_port
                                        : reinterpret_cast<sockaddr_in*>(address)->sin_port;
}

}  // namespace

Descriptor::~Descriptor() {
  if (value_ >= 0) close(value_);
}

StopSignal::StopSignal() : event_(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)) {
  if (event_.get() < 0) throw Error("Cannot make an event descriptor: {}.", reason(errno));
}

void StopSignal::raise() {
  raised_ = true;
  eventfd_write(event_.get(), 1);
}

Socket::Outcome Socket::wait(short events, Duration timeout, bool until_stop) const {
  const auto deadline = Clock::now() + timeout;
  std::array<pollfd, 2> watched = {{{descriptor_.get(), events}, {stop_.descriptor(), POLLIN}}};
  while (true) {
    const int64_t left = std::chrono::ceil<Duration>(deadline - Clock::now()).count();
    if (left <= 0) return Outcome::timed_out;
    const auto limit = static_cast<int>(std::min<int64_t>(left, std::numeric_limits<int>::max()));
    if (poll(watched.data(), until_stop ? 2 : 1, limit) <= 0) continue;
    return watched[1].revents != 0 ? Outcome::stopped : Outcome::data;
  }
}

Socket::Outcome Socket::read(std::string& buffer, Duration timeout) {
  std::array<char, 1 << 16> piece;
  while (true) {
    if (const Outcome outcome = wait(POLLIN, timeout, true); outcome != Outcome::data) {
      return outcome;
    }
    const ssize_t size = recv(descriptor_.get(), piece.data(), piece.size(), 0);
    if (size > 0) {
      buffer.append(piece.data(), size);
      return Outcome::data;
    }
    if (size == 0 || (errno != EAGAIN && errno != EINTR)) return Outcome::closed;
  }
}

bool Socket::write(std::string_view data, Duration timeout) {
  while (!data.empty()) {
    const ssize_t size = send(descriptor_.get(), data.data(), data.size(), MSG_NOSIGNAL);
    if (size >= 0) {
      data.remove_prefix(size);
      continue;
    }
    if (errno != EAGAIN && errno != EINTR) return false;
    Outcome outcome = wait(POLLOUT, timeout, true);
    if (outcome == Outcome::stopped) outcome = wait(POLLOUT, 1s, false);
    if (outcome != Outcome::data) return false;
  }
  return true;
}

bool Socket::peer_left() const {
  pollfd watched{descriptor_.get(), POLLRDHUP};
  return poll(&watched, 1, 0) > 0;
}

void Socket::linger() {
  shutdown(descriptor_.get(), SHUT_WR);
  const auto deadline = Clock::now() + 30s;
  std::string discarded;
  while (Clock::now() < deadline && read(discarded, 2s) == Outcome::data) discarded.clear();
}

Listener::Listener(const std::string& host, uint16_t port, const StopSignal& stop) : stop_(stop) {
  const bool bracketed = host.starts_with('[') && host.ends_with(']');
  const std::string name = bracketed ? host.substr(1, host.size() - 2) : host;
  const addrinfo hints{.ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  if (const int code = getaddrinfo(name.c_str(), "0", &hints, &found); code != 0) {
    throw Error("Cannot listen on '{}': {}. Give --host an address of this machine.", host,
                gai_strerror(code));
  }
  const std::unique_ptr<addrinfo, decltype(&freeaddrinfo)> owner(found, freeaddrinfo);

  int failure = 0;
  std::vector<std::string> bound;
  for (addrinfo* entry = found; entry != nullptr; entry = entry->ai_next) {
    const std::string address = address_text(entry->ai_addr, entry->ai_addrlen);
    if (std::ranges::find(bound, address) != bound.end()) continue;
    Descriptor socket(::socket(entry->ai_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
    if (socket.get() < 0) {
      failure = errno;
      continue;
    }
    set_option(socket, SOL_SOCKET, SO_REUSEADDR, 1);
    if (entry->ai_family == AF_INET6) set_option(socket, IPPROTO_IPV6, IPV6_V6ONLY, 0);
    port_of(entry->ai_addr) = htons(port);
    if (bind(socket.get(), entry->ai_addr, entry->ai_addrlen) != 0 ||
        listen(socket.get(), SOMAXCONN) != 0) {
      failure = errno;
      if (failure != EADDRINUSE) continue;  // a name may have addresses that this machine lacks
      throw Error("Port {} of {} is in use. Choose another with --port.", port, address);
    }
    getsockname(socket.get(), entry->ai_addr, &entry->ai_addrlen);
    port = ntohs(port_of(entry->ai_addr));
    loopback_only_ &= address.starts_with("127.") || address == "::1";
    bound.push_back(address);
    sockets_.push_back(std::move(socket));
  }
  if (sockets_.empty()) {
    throw Error("Cannot listen on {}, port {}: {}.", host, port, reason(failure));
  }
  url_ = name.find(':') == std::string::npos ? fmt::format("http://{}:{}", name, port)
                                             : fmt::format("http://[{}]:{}", name, port);
}

std::optional<Socket> Listener::accept() {
  std::vector<pollfd> watched = {{stop_.descriptor(), POLLIN}};
  for (const Descriptor& socket : sockets_) watched.push_back({socket.get(), POLLIN});
  while (!stop_.raised()) {
    if (poll(watched.data(), watched.size(), -1) <= 0) continue;
    for (size_t i = 1; i < watched.size(); ++i) {
      if (watched[i].revents == 0) continue;
      sockaddr_storage storage{};
      auto* address = reinterpret_cast<sockaddr*>(&storage);
      socklen_t size = sizeof storage;
      Descriptor socket(accept4(watched[i].fd, address, &size, SOCK_CLOEXEC | SOCK_NONBLOCK));
      if (socket.get() < 0) {
        std::this_thread::sleep_for(10ms);  // out of descriptors, it would fail again at once
        continue;
      }
      set_option(socket, IPPROTO_TCP, TCP_NODELAY, 1);
      // Finds a peer that vanished while it waited for an unstreamed reply.
      set_option(socket, SOL_SOCKET, SO_KEEPALIVE, 1);
      set_option(socket, IPPROTO_TCP, TCP_KEEPIDLE, 60);
      set_option(socket, IPPROTO_TCP, TCP_KEEPINTVL, 15);
      return Socket(std::move(socket), address_text(address, size), stop_);
    }
  }
  return std::nullopt;
}

}  // namespace synod
