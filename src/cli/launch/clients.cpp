#include "cli/launch/clients.h"

#include <fmt/core.h>

#include <nlohmann/json.hpp>

#include <algorithm>
#include <array>
#include <cstdlib>

#include "base/error.h"
#include "base/json.h"

namespace synod {
namespace {

// Two hours: a half-hour prompt may wait behind another, and a long reply follows it.
constexpr int64_t kPatienceMs = 7'200'000;
constexpr const char* kKeyVariable = "SYNOD_LAUNCH_KEY";

// Clients keep this much of the context free for a reply.
int64_t reply_tokens(const ServerFacts& server) {
  return std::clamp<int64_t>(server.context / 4, 1, 32'000);
}

// Without a key, a client would ask for a login, or send the user's own key for its vendor.
std::string some_key(const ServerFacts& server) { return server.key.empty() ? "none" : server.key; }

Invocation claude(const ServerFacts& server) {
  Invocation result;
  auto& variables = result.variables;
  variables = {{"ANTHROPIC_BASE_URL", server.url}, {"ANTHROPIC_API_KEY", ""}};
  for (const char* name : {"ANTHROPIC_MODEL", "ANTHROPIC_DEFAULT_OPUS_MODEL",
                           "ANTHROPIC_DEFAULT_SONNET_MODEL", "ANTHROPIC_DEFAULT_HAIKU_MODEL"}) {
    variables.emplace_back(name, server.model);
  }
  for (const char* name :
       {"CLAUDE_CODE_USE_BEDROCK", "CLAUDE_CODE_USE_VERTEX", "CLAUDE_CODE_USE_FOUNDRY"}) {
    variables.emplace_back(name, "0");
  }
  const std::string patience = std::to_string(kPatienceMs);
  variables.insert(variables.end(),
                   {{"CLAUDE_CODE_MAX_CONTEXT_TOKENS", std::to_string(server.context)},
                    {"CLAUDE_CODE_AUTO_COMPACT_WINDOW", std::to_string(server.context)},
                    {"CLAUDE_CODE_MAX_OUTPUT_TOKENS", std::to_string(reply_tokens(server))},
                    {"API_TIMEOUT_MS", patience},
                    {"CLAUDE_STREAM_IDLE_TIMEOUT_MS", patience},
                    {"API_FORCE_IDLE_TIMEOUT", "0"},
                    {"CLAUDE_CODE_ATTRIBUTION_HEADER", "0"},
                    {"CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "1"}});

  // The "env" of the user's settings.json beats the environment, and --settings beats that.
  Json settings;
  for (const auto& [name, value] : variables) settings["env"][name] = value;
  result.arguments = {"--settings", settings.dump()};
  variables.emplace_back("ANTHROPIC_AUTH_TOKEN", some_key(server));
  return result;
}

Invocation codex(const ServerFacts& server) {
  Invocation result{.variables = {{kKeyVariable, some_key(server)}}};
  // JSON's strings and whole numbers are TOML's too.
  const auto set = [&](std::string_view key, const Json& value) {
    result.arguments.insert(result.arguments.end(),
                            {"-c", fmt::format("{}={}", key, value.dump())});
  };
  set("model", server.model);
  set("model_provider", "synod");
  set("model_providers.synod.name", "Synod");
  set("model_providers.synod.base_url", server.url + "/v1");
  set("model_providers.synod.wire_api", "responses");
  set("model_providers.synod.env_key", kKeyVariable);
  set("model_providers.synod.stream_idle_timeout_ms", kPatienceMs);
  set("model_context_window", server.context);
  set("model_auto_compact_token_limit", server.context - reply_tokens(server));
  set("web_search", "disabled");
  return result;
}

Invocation opencode(const ServerFacts& server) {
  constexpr const char* kVariable = "OPENCODE_CONFIG_CONTENT";
  const char* own = std::getenv(kVariable);
  Json config = own != nullptr && *own != 0 ? parse_json(own, kVariable) : Json::object();
  if (!config.is_object()) throw Error("{} is set, but not to a JSON object.", kVariable);

  const Json model = {{"name", server.model},
                      {"tool_call", true},
                      {"reasoning", true},
                      {"interleaved", {{"field", "reasoning_content"}}},
                      {"attachment", server.vision},
                      {"limit", {{"context", server.context}, {"output", reply_tokens(server)}}}};
  const Json options = {{"baseURL", server.url + "/v1"},
                        {"apiKey", fmt::format("{{env:{}}}", kKeyVariable)},
                        {"timeout", false},
                        {"headerTimeout", kPatienceMs},
                        {"chunkTimeout", kPatienceMs}};
  Json provider = {{"npm", "@ai-sdk/openai-compatible"}, {"name", "Synod"}, {"options", options}};
  provider["models"][server.model] = model;
  if (server.vision) {  // without this it holds images back
    provider["models"][server.model]["modalities"] = {{"input", Json::array({"text", "image"})},
                                                      {"output", Json::array({"text"})}};
  }
  Json ours = {{"model", "synod/" + server.model}, {"small_model", "synod/" + server.model}};
  ours["provider"]["synod"] = provider;
  config.merge_patch(ours);
  return {.variables = {{kKeyVariable, some_key(server)}, {kVariable, config.dump()}}};
}

constexpr std::array kClients = {
    Client{"claude", "Claude Code", "@anthropic-ai/claude-code", claude},
    Client{"codex", "Codex", "@openai/codex", codex},
    Client{"opencode", "OpenCode", "opencode-ai", opencode},
};

}  // namespace

std::span<const Client> client_table() { return kClients; }

}  // namespace synod
