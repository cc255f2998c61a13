// From a request to its route, past the guard, and from whatever is thrown to its API's error.
#pragma once

#include "server/guard.h"
#include "server/router.h"

namespace synod {

// Safe to share between threads.
class Dispatcher {
 public:
  Dispatcher(Guard guard, Router router, Service& service)
      : guard_(std::move(guard)), router_(std::move(router)), service_(service) {}

  // Judges a request by its headers, before its body is read. Throws an ApiError.
  const HttpRoute& admit(Exchange& exchange) const;
  // These two throw only ClientGone.
  void answer(const HttpRoute& route, Exchange& exchange) const;
  void refuse(Exchange& exchange, const ApiError& error) const;

 private:
  Guard guard_;
  Router router_;
  Service& service_;
};

}  // namespace synod
