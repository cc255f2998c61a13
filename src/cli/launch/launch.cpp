// synod launch: becomes a coding agent that is set up for a running server.

#include <unistd.h>

#include <algorithm>
#include <cctype>
#include <cerrno>
#include <cstdlib>
#include <system_error>

#include "base/error.h"
#include "base/log.h"
#include "cli/api_keys.h"
#include "cli/commands.h"
#include "cli/launch/clients.h"
#include "cli/output.h"

namespace synod {
namespace {

// An agent's instructions and tools alone can take half of this.
constexpr int64_t kSmallContext = 40'000;

const Client& find_client(const std::string& name) {
  const auto found = std::ranges::find(client_table(), name, &Client::program);
  if (found != client_table().end()) return *found;
  std::string names;
  for (const Client& client : client_table()) {
    names += fmt::format("{}{}", names.empty() ? "" : ", ", client.program);
  }
  if (name.empty()) throw UsageError("CLIENT is missing: give one of {}.", names);
  throw UsageError("Unknown client '{}': give one of {}. docs/clients.md covers others.", name,
                   names);
}

std::string server_url(const Options& options) {
  if (!options.url.empty()) {
    std::string url = options.url;
    if (url.find("://") == std::string::npos) url = "http://" + url;
    url.erase(url.find_last_not_of('/') + 1);
    if (url.ends_with("/v1")) url.resize(url.size() - 3);
    return url;
  }
  // A server that listens on every address is reached on loopback.
  std::string host = options.server.host;
  if (host == "0.0.0.0") host = "127.0.0.1";
  if (host == "::" || host == "[::]") host = "::1";
  if (host.find(':') != std::string::npos && !host.starts_with('[')) host = "[" + host + "]";
  return fmt::format("http://{}:{}", host, options.server.port);
}

std::string variable(const char* name) {
  const char* value = std::getenv(name);
  return value == nullptr ? "" : value;
}

// Clients would send even requests for loopback to a proxy that the environment names.
void go_around_proxy(Invocation& invocation, const std::string& host) {
  const auto proxies = {"HTTP_PROXY",  "http_proxy", "HTTPS_PROXY",
                        "https_proxy", "ALL_PROXY",  "all_proxy"};
  if (std::ranges::all_of(proxies, [](const char* name) { return variable(name).empty(); })) return;
  std::string hosts = variable("no_proxy").empty() ? variable("NO_PROXY") : variable("no_proxy");
  if (hosts != "*") hosts += (hosts.empty() ? "" : ",") + host;
  invocation.variables.insert(invocation.variables.end(),
                              {{"NO_PROXY", hosts}, {"no_proxy", hosts}});
}

// For a POSIX shell.
std::string shell_word(std::string_view text) {
  const bool plain = !text.empty() && std::ranges::all_of(text, [](unsigned char character) {
    return std::isalnum(character) ||
           std::string_view("_-./:,=+@").find(static_cast<char>(character)) !=
               std::string_view::npos;
  });
  if (plain) return std::string(text);
  std::string result = "'";
  for (const char character : text) {
    result += character == '\'' ? std::string_view("'\\''") : std::string_view(&character, 1);
  }
  return result + "'";
}

std::string shell_command(const Client& client, const Invocation& invocation) {
  std::string text;
  for (const auto& [name, value] : invocation.variables) {
    text += fmt::format("{}={} \\\n", name, shell_word(value));
  }
  text += client.program;
  for (const std::string& argument : invocation.arguments) {
    text += (argument.starts_with('-') ? " \\\n  " : " ") + shell_word(argument);
  }
  return text + "\n";
}

[[noreturn]] void become(const Client& client, Invocation invocation) {
  for (const auto& [name, value] : invocation.variables) setenv(name.c_str(), value.c_str(), 1);
  std::string program(client.program);
  std::vector<char*> arguments = {program.data()};
  for (std::string& argument : invocation.arguments) arguments.push_back(argument.data());
  arguments.push_back(nullptr);
  execvp(program.c_str(), arguments.data());
  if (errno == ENOENT) {
    throw Error("{} is not installed: there is no '{}' on PATH. 'npm install -g {}' installs it.",
                client.title, program, client.package);
  }
  throw Error("Cannot start '{}': {}.", program, std::generic_category().message(errno));
}

}  // namespace

void launch_command(const Options& options) {
  const Client& client = find_client(options.client);
  const std::string url = server_url(options);
  const std::string host = host_of(url);
  const std::vector<std::string> keys = api_keys(options);
  const ServerFacts server = ask_server(url, keys.empty() ? "" : keys.back(), options.client_model);
  log::info("{} will use {} at {}, with a context of {} tokens.", client.title,
            harmless(server.model), url, server.context);
  if (server.context < kSmallContext) {
    log::warning("That is little for an agent. Give the server -c {} or more.", kSmallContext);
  }

  Invocation invocation = client.invocation(server);
  go_around_proxy(invocation, host);
  invocation.arguments.insert(invocation.arguments.end(), options.client_arguments.begin(),
                              options.client_arguments.end());
  if (options.print) return print(shell_command(client, invocation));
  become(client, std::move(invocation));
}

}  // namespace synod
