// What a client must be told about a running server.
#pragma once

#include <cstdint>
#include <string>

namespace synod {

struct ServerFacts {
  std::string url;  // with no slash at its end
  std::string key;  // empty if none was given
  std::string model;
  int64_t context = 0;
  bool vision = false;
};

// Asks for /props, never through a proxy. An empty `model` is the server's default. Throws an Error
// that says what to do.
ServerFacts ask_server(const std::string& url, const std::string& key, const std::string& model);

// The name or address in a URL, without brackets. Throws a UsageError if it is no HTTP URL.
std::string host_of(const std::string& url);

}  // namespace synod
