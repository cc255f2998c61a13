#include "server/dispatcher.h"

#include <nlohmann/json.hpp>

#include "media/watch.h"
#include "server/model_pool.h"
#include "server/service.h"

namespace synod {
namespace {

using Kind = ApiError::Kind;

void answer_preflight(Exchange& exchange, Service&) {
  exchange.add_header("Access-Control-Allow-Methods", "GET, HEAD, POST, DELETE, OPTIONS");
  if (const auto wanted = exchange.request().header("access-control-request-headers")) {
    exchange.add_header("Access-Control-Allow-Headers", std::string(*wanted));
  }
  if (exchange.request().header("access-control-request-private-network")) {
    exchange.add_header("Access-Control-Allow-Private-Network", "true");
  }
  exchange.add_header("Access-Control-Max-Age", "600");
  exchange.respond(204, "", "");
}

const HttpRoute kPreflight = {.method = "OPTIONS", .handler = answer_preflight};

}  // namespace

const HttpRoute& Dispatcher::admit(Exchange& exchange) const {
  const HttpRequest& request = exchange.request();
  guard_.check_host(request);
  guard_.check_origin(request);
  if (const auto origin = request.header("origin")) {
    exchange.add_header("Access-Control-Allow-Origin", std::string(*origin));
  }
  if (request.method == kPreflight.method) return kPreflight;
  const HttpRoute& route = router_.find(request);
  if (route.needs_key) guard_.check_key(request);
  return route;
}

void Dispatcher::answer(const HttpRoute& route, Exchange& exchange) const {
  const media::Watch watch([&] {
    if (exchange.client_gone()) throw ClientGone();
    service_.models().throw_if_stopping();
  });
  try {
    route.handler(exchange, service_);
  } catch (const ClientGone&) {
    throw;
  } catch (const std::exception& error) {
    refuse(exchange, ApiError::from(error));
  }
  SYNOD_CHECK(exchange.status() != 0);
}

void Dispatcher::refuse(Exchange& exchange, const ApiError& error) const {
  // Only the message of a bad request can quote a prompt.
  if (error.kind != Kind::invalid_request) exchange.note(error.what());
  const ErrorShape shape = router_.error_shape(exchange.request());
  if (exchange.streaming()) exchange.send_event(shape.event, shape.body(error));
  if (exchange.status() != 0) return;

  if (error.kind == Kind::authentication) exchange.add_header("WWW-Authenticate", "Bearer");
  if (error.kind == Kind::method_not_allowed) {
    exchange.add_header("Allow", router_.methods(exchange.request()));
  }
  if (error.kind == Kind::rate_limit || error.kind == Kind::unavailable) {
    exchange.add_header("Retry-After", "5");
  }
  exchange.respond_json(shape.body(error), error.status());
}

}  // namespace synod
