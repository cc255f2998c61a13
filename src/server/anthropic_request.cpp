// A request to Anthropic's Messages API, to a job.
#include <fmt/core.h>

#include "server/anthropic.h"
#include "server/job_fields.h"

namespace synod {
namespace {

// A string stands for one text block.
std::vector<Field> blocks_of(const Field& content) {
  if (content.is_text()) return {content};
  if (content && !content.is_array()) content.expected("a string or an array of blocks");
  return content.items();
}

std::string type_of(const Field& block) { return block.is_text() ? "text" : block["type"].text(); }

const std::string& text_of(const Field& block) {
  return block.is_text() ? block.text() : block["text"].text();
}

void add_block(const Field& block, Message& message);

void add_blocks(const Field& content, Message& message) {
  for (const Field& block : blocks_of(content)) add_block(block, message);
}

void add_picture(const std::string& kind, const Field& source, Message& message) {
  const std::string& type = source["type"].text();
  if (type == "base64") {
    append_picture(
        message, kind,
        fmt::format("data:{};base64,{}", source["media_type"].text(), source["data"].text()));
  } else if (type == "url") {
    append_picture(message, kind, source["url"].text());
  } else {
    append_unknown(message, "file");
  }
}

void add_document(const Field& block, Message& message) {
  for (const char* key : {"title", "context"}) append_text(message, block[key].text_or(""));
  const Field source = block["source"];
  const std::string& type = source["type"].text();
  if (type == "text") {
    append_text(message, source["data"].text());
  } else if (type == "content") {
    add_blocks(source["content"], message);
  } else {
    append_unknown(message, "document");
  }
}

// One that may stand in any message or result.
void add_block(const Field& block, Message& message) {
  const std::string type = type_of(block);
  if (type == "text") {
    append_text(message, text_of(block));
  } else if (type == "image" || (type == "video" && block["source"].is_object())) {
    add_picture(type, block["source"], message);
  } else if (type == "document") {
    add_document(block, message);
  } else if (type == "search_result") {
    for (const char* key : {"title", "source"}) append_text(message, block[key].text_or(""));
    add_blocks(block["content"], message);
  } else if (type == "tool_reference") {
    append_text(message, fmt::format("The tool {} is available.", block["tool_name"].text()));
  } else {
    append_unknown(message, type);
  }
}

// Claude Code opens its system prompt with a line that changes from one request to the next, which
// would spoil the cache for all that follows.
std::string_view without_billing_line(std::string_view text) {
  if (!text.starts_with("x-anthropic-billing-header:")) return text;
  const size_t rest = text.find_first_not_of('\n', text.find('\n'));
  return rest == std::string_view::npos ? "" : text.substr(rest);
}

void read_system(const Field& system, std::vector<Message>& messages) {
  Message message{.role = "system"};
  for (const Field& block : blocks_of(system)) {
    if (type_of(block) != "text") {
      add_block(block, message);
    } else if (const std::string_view text = without_billing_line(text_of(block)); !text.empty()) {
      append_text(message, text);
    }
  }
  if (!std::holds_alternative<std::monostate>(message.content)) {
    messages.push_back(std::move(message));
  }
}

Message read_result(const Field& block) {
  Message result{.role = "tool", .content = "", .tool_call_id = block["tool_use_id"].text()};
  if (block["is_error"].flag_or(false)) append_text(result, "The call failed.");
  add_blocks(block["content"], result);
  return result;
}

// Each result is a message of its own, and whatever else there is follows them.
void read_user(const Field& content, std::vector<Message>& messages) {
  Message user{.role = "user", .content = ""};
  const std::vector<Field> blocks = blocks_of(content);
  bool only_results = !blocks.empty();
  for (const Field& block : blocks) {
    if (type_of(block) == "tool_result") {
      messages.push_back(read_result(block));
    } else {
      only_results = false;
      add_block(block, user);
    }
  }
  if (!only_results) messages.push_back(std::move(user));
}

// Messages of the assistant that follow each other are one turn.
void read_assistant(const Field& content, std::vector<Message>& messages) {
  if (messages.empty() || messages.back().role != "assistant") {
    messages.push_back({.role = "assistant", .content = ""});
  }
  Message& message = messages.back();
  for (const Field& block : blocks_of(content)) {
    const std::string type = type_of(block);
    if (type == "thinking") {
      append_reasoning(message, block["thinking"].text_or(""));
    } else if (type == "tool_use") {
      message.tool_calls.push_back({.id = block["id"].text(),
                                    .name = block["name"].text(),
                                    .arguments = read_past_arguments(block["input"])});
    } else if (type != "redacted_thinking") {
      add_block(block, message);
    }
  }
}

void read_messages(const Field& list, std::vector<Message>& messages) {
  const size_t before = messages.size();
  for (const Field& item : list.required().items()) {
    const std::string& role = item["role"].one_of({"user", "assistant", "system"});
    if (role == "user") read_user(item["content"].required(), messages);
    if (role == "assistant") read_assistant(item["content"], messages);
    if (role == "system") read_system(item["content"], messages);
  }
  if (messages.size() == before) list.fail("expected at least one message, but got none.");
}

void read_tools(const Field& tools, TranslatedJob& job) {
  for (const Field& tool : tools.items()) {
    if (const std::string type = tool["type"].text_or("custom"); type != "custom") {
      warn_of_hosted_tool(type);
    } else {
      job.add_tool(tool["name"].text(), tool["description"].text_or(""), tool["input_schema"]);
    }
  }
}

void read_tool_choice(const Field& choice, TranslatedJob& job) {
  if (!choice) return;
  using Mode = ToolChoice::Mode;
  const std::string& type = choice["type"].one_of({"auto", "any", "tool", "none"});
  if (type == "any") job.tool_choice.mode = Mode::required;
  if (type == "none") job.tool_choice.mode = Mode::none;
  if (type == "tool") job.tool_choice = {Mode::named, choice["name"].text(), choice["name"].path()};
  job.parallel_calls = !choice["disable_parallel_tool_use"].flag_or(false);
}

}  // namespace

TranslatedJob read_anthropic_request(const Field& request) {
  TranslatedJob job;
  read_system(request["system"], job.conversation.messages);
  read_messages(request["messages"], job.conversation.messages);
  read_tools(request["tools"], job);
  read_chat_job_fields(request, job);
  job.continue_final_message = request["continue_final_message"].flag_or(true);
  read_tool_choice(request["tool_choice"], job);
  read_thinking(request["thinking"], job);
  const Field format = request["output_config"]["format"];
  read_content_format(format ? format : request["output_format"], job);
  return job;
}

}  // namespace synod
