#include "media/watch.h"

#include <utility>

namespace synod::media {
namespace {

thread_local const Watch* newest = nullptr;

}  // namespace

Watch::Watch(std::function<void()> check)
    : check_(std::move(check)), outer_(std::exchange(newest, this)) {}

Watch::~Watch() { newest = outer_; }

void Watch::check() {
  if (newest) newest->check_();
}

}  // namespace synod::media
