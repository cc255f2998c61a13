// Stops a download or a video's decoding that nobody waits for any more.
#pragma once

#include <chrono>
#include <functional>

namespace synod::media {

// While one lives, its thread calls `check` before any slow work on a picture, and now and then
// during it. `check` stops the work by throwing, and must then throw at every later call.
class Watch {
 public:
  static constexpr std::chrono::milliseconds kInterval{100};

  explicit Watch(std::function<void()> check);
  ~Watch();
  Watch(const Watch&) = delete;
  Watch& operator=(const Watch&) = delete;

  // Calls that of this thread's newest, if it has one.
  static void check();

 private:
  std::function<void()> check_;
  const Watch* outer_;
};

}  // namespace synod::media
