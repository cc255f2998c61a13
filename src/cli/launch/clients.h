// How each coding agent is pointed at a server without a change to its files. docs/clients.md gives
// the reason for each setting.
#pragma once

#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "cli/launch/server_facts.h"

namespace synod {

struct Invocation {
  std::vector<std::pair<std::string, std::string>> variables;
  std::vector<std::string> arguments;  // never the key: other users can read them
};

struct Client {
  std::string_view program;
  std::string_view title;
  std::string_view package;  // on npm
  Invocation (*invocation)(const ServerFacts& server);
};

std::span<const Client> client_table();

}  // namespace synod
