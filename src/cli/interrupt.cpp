#include "cli/interrupt.h"

#include <atomic>

namespace synod {
namespace {

std::atomic<bool> pressed = false;

}  // namespace

InterruptScope::InterruptScope() {
  pressed = false;
  struct sigaction action {};
  action.sa_handler = [](int) { pressed = true; };
  action.sa_flags = SA_RESETHAND;
  sigaction(SIGINT, &action, &previous_);
}

InterruptScope::~InterruptScope() { sigaction(SIGINT, &previous_, nullptr); }

bool interrupted() { return pressed; }

}  // namespace synod
