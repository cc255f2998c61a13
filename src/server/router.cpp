#include "server/router.h"

namespace synod {
namespace {

std::string_view stem(const HttpRoute& route) {
  std::string_view path = route.path;
  if (path.ends_with('*')) path.remove_suffix(1);
  return path;
}

bool has_path(const HttpRoute& route, std::string_view path) {
  if (path.size() > 1 && path.ends_with('/')) path.remove_suffix(1);
  return route.path.ends_with('*') ? path.starts_with(stem(route)) : path == route.path;
}

}  // namespace

const HttpRoute& Router::find(const HttpRequest& request) const {
  const std::string method = request.method == "HEAD" ? "GET" : request.method;
  for (const HttpRoute& route : routes_) {
    if (route.method == method && has_path(route, request.path)) return route;
  }
  const std::string allowed = methods(request);
  if (allowed.empty()) {
    throw ApiError(ApiError::Kind::not_found, fmt::format("There is no route {}.", request.path));
  }
  throw ApiError(ApiError::Kind::method_not_allowed,
                 fmt::format("{} takes {}, not {}.", request.path, allowed, request.method));
}

ErrorShape Router::error_shape(const HttpRequest& request) const {
  ErrorShape shape;
  size_t longest = 0;
  for (const HttpRoute& route : routes_) {
    if (stem(route).size() > longest && request.path.starts_with(stem(route))) {
      longest = stem(route).size();
      shape = route.errors;
    }
  }
  return shape;
}

std::string Router::methods(const HttpRequest& request) const {
  std::string result;
  for (const HttpRoute& route : routes_) {
    if (!has_path(route, request.path)) continue;
    if (!result.empty()) result += ", ";
    result += route.method == "GET" ? "GET, HEAD" : route.method;
  }
  return result;
}

}  // namespace synod
