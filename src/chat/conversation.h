// The one form of a conversation. Every API translates to it, and every chat template reads it.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "base/json.h"

namespace synod {

using SharedJson = std::shared_ptr<const Json>;

// Parts, calls and messages may keep the object that the client `sent`. A template sees that
// object, with its key order and its unknown fields, and with the typed fields written over it.

struct ContentPart {
  std::string type = "text";  // or "image_url", "video_url", ...
  std::optional<std::string> text;
  SharedJson sent;
};

struct ToolCall {
  std::optional<std::string> id;
  std::string name;
  SharedJson arguments;  // an object, or the text that the model wrote if that is not one
  SharedJson sent;
};

struct Message {
  using Content = std::variant<std::monostate, std::string, std::vector<ContentPart>>;

  std::string role;  // "system", "user", "assistant", "tool", or another that the template knows
  Content content;
  std::optional<std::string> reasoning;
  std::vector<ToolCall> tool_calls;
  std::optional<std::string> tool_call_id;  // the call that a tool's result answers
  std::optional<std::string> name;
  SharedJson sent;
};

struct Conversation {
  std::vector<Message> messages;
  // Each in OpenAI's shape: {"type": "function", "function": {"name": ..., "parameters": ...}}.
  std::vector<SharedJson> tools;
  // For the template, such as `thinking`. Of two with one name, the later counts.
  std::vector<std::pair<std::string, SharedJson>> variables;
  // Whether the prompt ends by opening the assistant's turn.
  bool add_generation_prompt = true;
};

// Reads `messages`, `tools`, `chat_template_kwargs` and `add_generation_prompt` from an OpenAI chat
// request. Throws an Error that starts with the field, such as "messages[2].content".
Conversation read_openai_conversation(const Json& request);

// For ToolCall::arguments. Clients send back whatever a model wrote, so text that is no JSON object
// is kept, not refused.
SharedJson parse_past_arguments(const std::string& text);

}  // namespace synod
