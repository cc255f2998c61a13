// A request to the Responses API, to a job.
#include <fmt/core.h>
#include <nlohmann/json.hpp>

#include <map>
#include <set>

#include "server/job_fields.h"
#include "server/responses.h"

namespace synod {
namespace {

// Codex's namespace for its own tools, whose bare names its instructions use.
constexpr std::string_view kDefaultSpace = "functions";

std::string flatten(const std::string& space, const std::string& name) {
  if (space.empty() || space == kDefaultSpace) return name;
  return space + (space.ends_with("__") || name.starts_with("__") ? "" : "__") + name;
}

Json custom_schema(const Field& format) {
  std::string description = "The whole input, as free text.";
  if (const Field definition = format["definition"]) {
    description += fmt::format(" It must follow this {} grammar:\n{}",
                               format["syntax"].text_or("lark"), definition.text());
  }
  return {{"type", "object"},
          {"properties", {{kCustomInput, {{"type", "string"}, {"description", description}}}}},
          {"required", Json::array({kCustomInput})},
          {"additionalProperties", false}};
}

// Null for any other file.
const char* picture_kind(const Field& data) {
  if (!data.is_text()) return nullptr;
  if (data.text().starts_with("data:image/")) return "image";
  return data.text().starts_with("data:video/") ? "video" : nullptr;
}

void add_parts(const Field& content, Message& message) {
  if (content.is_text()) return append_text(message, content.text());
  if (content && !content.is_array()) content.expected("a string or an array of parts");
  for (const Field& part : content.items()) {
    const std::string& type = part["type"].text();
    if (type == "input_text" || type == "output_text" || type == "text") {
      append_text(message, part["text"].text());
    } else if (type == "refusal") {
      append_text(message, part["refusal"].text());
    } else if (type == "input_image" && part["image_url"].is_text()) {
      append_picture(message, "image", part["image_url"].text());
    } else if (type == "input_video" && part["video_url"].is_text()) {
      append_picture(message, "video", part["video_url"].text());
    } else if (const char* kind =
                   type == "input_file" ? picture_kind(part["file_data"]) : nullptr) {
      append_picture(message, kind, part["file_data"].text());
    } else {
      append_unknown(message, type);
    }
  }
}

// From the fullest form that came back.
void add_reasoning(const Field& item, Message& message) {
  std::vector<Field> parts = item["content"].items();
  if (parts.empty()) {
    const std::string carried = item["encrypted_content"].text_or("");
    if (carried.starts_with(kCarriedReasoning)) {
      return append_reasoning(message, carried.substr(kCarriedReasoning.size()));
    }
    parts = item["summary"].items();
  }
  for (const Field& part : parts) append_reasoning(message, part["text"].text_or(""));
}

class Reader {
 public:
  ResponsesRequest read(const Field& request) {
    refuse_stored_state(request);
    TranslatedJob& job = result_.job;
    add_tools(request["tools"]);
    if (const std::string text = request["instructions"].text_or(""); !text.empty()) {
      messages().push_back({.role = "system", .content = text});
    }
    read_input(request["input"].required());
    read_chat_job_fields(request, job);
    read_tool_choice(request["tool_choice"]);
    job.parallel_calls = request["parallel_tool_calls"].flag_or(true);
    read_content_format(request["text"]["format"], job);
    read_effort(request["reasoning"]["effort"], job);
    result_.summarize = request["reasoning"]["summary"].text_or("none") != "none";
    for (const Field& wanted : request["include"].items()) {
      result_.carry_reasoning |= wanted.text() == "reasoning.encrypted_content";
      if (wanted.text() != "message.output_text.logprobs") continue;
      const auto rivals = request["top_logprobs"].optional_integer(0, kMostTopLogprobs);
      job.top_logprobs = static_cast<int>(rivals.value_or(0));
    }
    return std::move(result_);
  }

 private:
  std::vector<Message>& messages() { return result_.job.conversation.messages; }

  static void refuse_stored_state(const Field& request) {
    for (const char* key : {"previous_response_id", "conversation", "prompt"}) {
      const Field field = request[key];
      if (!field || (field.is_text() && field.text().empty())) continue;
      field.fail("this server stores nothing. Send the whole conversation as `input`.");
    }
    if (request["background"].flag_or(false)) {
      request["background"].fail("this server stores no responses. Use `stream` instead.");
    }
  }

  void add_tools(const Field& tools) {
    for (const Field& tool : tools.items()) {
      if (tool["type"].text() != "namespace") {
        add_tool(tool, "", "");
        continue;
      }
      // What is said of the namespace is said once, with its first tool.
      std::string preface = tool["description"].text_or("");
      for (const Field& inner : tool["tools"].items()) {
        add_tool(inner, tool["name"].text(), std::exchange(preface, ""));
      }
    }
  }

  void add_tool(const Field& field, const std::string& space, const std::string& preface) {
    const std::string& type = field["type"].text();
    if (type != "function" && type != "custom") return warn_of_hosted_tool(type);
    ResponsesTool tool{.name = field["name"].text(), .space = space, .custom = type == "custom"};
    if (flat_names_.contains({space, tool.name})) return;
    tool.flat_name = flatten(space, tool.name);
    if (taken_.contains(tool.flat_name)) tool.flat_name += fmt::format("_{}", taken_.size());
    taken_.insert(tool.flat_name);
    flat_names_[{space, tool.name}] = tool.flat_name;

    std::string description = field["description"].text_or("");
    if (!preface.empty()) description = preface + (description.empty() ? "" : "\n\n") + description;
    if (tool.custom) {
      const Json schema = custom_schema(field["format"]);
      result_.job.add_tool(tool.flat_name, description, Field(schema, field["format"].path()));
    } else {
      result_.job.add_tool(tool.flat_name, description, field["parameters"]);
    }
    result_.tools.push_back(std::move(tool));
  }

  // Of the tool that a call or a choice names. History may name one that is gone.
  std::string flat_name(const Field& naming) const {
    const std::string space = naming["namespace"].text_or("");
    const std::string& name = naming["name"].text();
    const auto found = flat_names_.find({space, name});
    return found == flat_names_.end() ? flatten(space, name) : found->second;
  }

  void read_tool_choice(const Field& choice) {
    if (!choice) return;
    TranslatedJob& job = result_.job;
    if (choice.is_text()) {
      job.tool_choice.mode = read_tool_mode(choice);
    } else if (choice["type"].one_of({"function", "custom", "allowed_tools"}) == "allowed_tools") {
      job.tool_choice.mode = read_tool_mode(choice["mode"]);
      std::vector<std::string> names;
      for (const Field& tool : choice["tools"].items()) {
        if (tool["name"]) names.push_back(flat_name(tool));
      }
      job.allow_tools(names);
    } else {
      job.tool_choice = {ToolChoice::Mode::named, flat_name(choice), choice["name"].path()};
    }
  }

  void read_input(const Field& input) {
    if (input.is_text()) return append_text(begin("user"), input.text());
    if (!input.is_array()) input.expected("a string or an array of items");
    for (const Field& item : input.items()) read_item(item);
    if (messages().empty()) input.fail("expected at least one item, but got none.");
  }

  void read_item(const Field& item) {
    const std::string type =
        item["type"].text_or(item["id"] && !item["role"] ? "item_reference" : "message");
    if (type == "message") {
      const std::string& role = item["role"].one_of({"user", "assistant", "system", "developer"});
      add_parts(item["content"], role == "assistant" ? assistant() : begin(role));
    } else if (type == "reasoning") {
      add_reasoning(item, assistant());
    } else if (type == "function_call" || type == "custom_tool_call") {
      add_call(item, type == "custom_tool_call");
    } else if (type == "function_call_output" || type == "custom_tool_call_output") {
      Message& result = begin("tool");
      result.tool_call_id = item["call_id"].optional_text();
      add_parts(item["output"], result);
    } else if (type == "additional_tools") {
      add_tools(item["tools"]);
    } else {
      const bool models_own = type.ends_with("_call") || type == "item_reference";
      append_unknown(models_own ? assistant() : begin("user"), type);
    }
  }

  void add_call(const Field& item, bool custom) {
    ToolCall call{.id = item["call_id"].optional_text(), .name = flat_name(item)};
    call.arguments =
        custom ? std::make_shared<const Json>(Json{{kCustomInput, item["input"].text_or("")}})
               : read_past_arguments(item["arguments"]);
    // Some templates replay the very text that the model wrote, which is what the cache holds.
    if (const Field text = item["arguments"]; !custom && text.is_text()) {
      const Json function = {{"name", call.name}, {"arguments", text.text()}};
      call.sent = std::make_shared<const Json>(Json{{"type", "function"}, {"function", function}});
    }
    assistant().tool_calls.push_back(std::move(call));
  }

  Message& begin(const std::string& role) {
    return messages().emplace_back(Message{.role = role, .content = ""});
  }

  // The model's items that follow each other are one turn.
  Message& assistant() {
    const bool open = !messages().empty() && messages().back().role == "assistant";
    return open ? messages().back() : begin("assistant");
  }

  ResponsesRequest result_;
  std::map<std::pair<std::string, std::string>, std::string> flat_names_;  // by namespace and name
  std::set<std::string> taken_;
};

}  // namespace

ResponsesRequest read_responses_request(const Field& request) { return Reader().read(request); }

}  // namespace synod
