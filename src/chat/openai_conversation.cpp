// An OpenAI chat request to a Conversation.
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "chat/conversation.h"

namespace synod {
namespace {

// A place in the request, which knows its path for messages. Null counts as absent.
class Field {
 public:
  explicit Field(const Json& request)
      : root_(std::make_shared<const Json>(request)), value_(root_.get()) {}

  bool present() const { return value_ && !value_->is_null(); }
  bool is_string() const { return value_ && value_->is_string(); }
  bool is_array() const { return value_ && value_->is_array(); }
  bool is_object() const { return value_ && value_->is_object(); }

  Field operator[](const std::string& key) const {
    const auto found = object()->find(key);
    return child(found == value_->end() ? nullptr : &*found, (path_.empty() ? "" : ".") + key);
  }

  SharedJson object() const {
    if (!is_object()) refuse("an object");
    return {root_, value_};
  }

  // None if it is absent.
  std::vector<Field> items() const {
    std::vector<Field> result;
    if (!present()) return result;
    if (!is_array()) refuse("an array");
    for (const Json& item : *value_)
      result.push_back(child(&item, fmt::format("[{}]", result.size())));
    return result;
  }

  const std::string& text() const {
    if (!is_string()) refuse("a string");
    return value_->get_ref<const std::string&>();
  }

  std::optional<std::string> optional_text() const {
    return present() ? std::optional(text()) : std::nullopt;
  }

  bool flag_or(bool fallback) const {
    if (present() && !value_->is_boolean()) refuse("true or false");
    return present() ? value_->get<bool>() : fallback;
  }

  [[noreturn]] void refuse(std::string_view expected) const {
    const std::string_view type = value_ ? value_->type_name() : "nothing";
    const char* article = !present() ? "" : is_array() || is_object() ? "an " : "a ";
    throw Error("{}: expected {}, found {}{}.", path_.empty() ? "request" : path_, expected,
                article, type);
  }

 private:
  Field child(const Json* value, const std::string& step) const {
    Field field = *this;
    field.value_ = value;
    field.path_ += step;
    return field;
  }

  SharedJson root_;
  const Json* value_;
  std::string path_;
};

ContentPart read_part(const Field& field) {
  if (field.is_string()) return {.text = field.text()};
  if (field["type"].text() == "refusal") return {.text = field["refusal"].text()};
  ContentPart part{.type = field["type"].text(), .sent = field.object()};
  part.text = part.type == "text" ? field["text"].text() : field["text"].optional_text();
  return part;
}

Message::Content read_content(const Field& field) {
  if (!field.present()) return {};
  if (field.is_string()) return field.text();
  if (!field.is_array()) field.refuse("a string, an array of parts or null");
  std::vector<ContentPart> parts;
  for (const Field& part : field.items()) parts.push_back(read_part(part));
  return parts;
}

SharedJson read_arguments(const Field& field) {
  if (field.is_object()) return field.object();
  if (field.present() && !field.is_string()) field.refuse("an object, or its JSON as a string");
  return parse_past_arguments(field.optional_text().value_or(""));
}

ToolCall read_call(const Field& field) {
  const Field function = field["function"];
  return {.id = field["id"].optional_text(),
          .name = function["name"].text(),
          .arguments = read_arguments(function["arguments"]),
          .sent = field.object()};
}

// OpenRouter's and MiniMax's form: pieces of the text, or of a summary, or encrypted ones.
std::string join_reasoning_details(const Field& details) {
  std::string text;
  std::string summary;
  if (!details.is_array()) return text;
  for (const Field& piece : details.items()) {
    if (!piece.is_object()) continue;
    if (piece["text"].is_string()) text += piece["text"].text();
    if (piece["summary"].is_string()) summary += piece["summary"].text();
  }
  return text.empty() ? summary : text;
}

// Some clients fill one of its names with an empty string, and put the reasoning under another.
std::optional<std::string> read_reasoning(const Field& message) {
  std::optional<std::string> found = message["reasoning_content"].optional_text();
  for (const char* other_name : {"thinking", "reasoning"}) {
    const Field field = message[other_name];
    if (field.is_string() && (!found || found->empty())) found = field.text();
  }
  if (found && !found->empty()) return found;
  std::string details = join_reasoning_details(message["reasoning_details"]);
  if (!details.empty()) found = std::move(details);
  return found;
}

Message read_message(const Field& field) {
  Message message{.role = field["role"].text(),
                  .content = read_content(field["content"]),
                  .reasoning = read_reasoning(field),
                  .tool_call_id = field["tool_call_id"].optional_text(),
                  .name = field["name"].optional_text(),
                  .sent = field.object()};
  for (const Field& call : field["tool_calls"].items()) {
    message.tool_calls.push_back(read_call(call));
  }
  return message;
}

SharedJson read_tool(const Field& field) {
  if (const Field function = field["function"]; function.present()) function["name"].text();
  return field.object();
}

void read_variables(const Field& field, Conversation& conversation) {
  if (!field.present()) return;
  const SharedJson object = field.object();
  for (const auto& [name, value] : object->get_ref<const Json::object_t&>()) {
    if (name == "messages" || name == "tools") {
      throw Error("chat_template_kwargs.{0}: this belongs in the request's own '{0}'.", name);
    }
    if (name == "add_generation_prompt") {
      conversation.add_generation_prompt = field[name].flag_or(conversation.add_generation_prompt);
    } else {
      conversation.variables.emplace_back(name, SharedJson(object, &value));
    }
  }
}

}  // namespace

SharedJson parse_past_arguments(const std::string& text) {
  if (text.find_first_not_of(" \t\r\n") == std::string::npos) {
    return std::make_shared<const Json>(Json::object());
  }
  Json parsed;
  try {
    parsed = parse_json(text, "arguments");
  } catch (const Error&) {
    parsed = nullptr;
  }
  return std::make_shared<const Json>(parsed.is_object() ? std::move(parsed) : Json(text));
}

Conversation read_openai_conversation(const Json& request) {
  const Field root(request);
  Conversation conversation;
  const Field messages = root["messages"];
  if (!messages.is_array()) messages.refuse("an array");
  for (const Field& message : messages.items()) {
    conversation.messages.push_back(read_message(message));
  }
  if (conversation.messages.empty()) throw Error("messages: expected at least one, found none.");
  for (const Field& tool : root["tools"].items()) conversation.tools.push_back(read_tool(tool));
  conversation.add_generation_prompt = root["add_generation_prompt"].flag_or(true);
  read_variables(root["chat_template_kwargs"], conversation);
  return conversation;
}

}  // namespace synod
