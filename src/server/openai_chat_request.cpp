// A request for a chat completion, to a job.
#include "server/job_fields.h"
#include "server/openai_chat.h"

namespace synod {
namespace {

// Function tools reach the template as they were sent.
void keep_function_tools(const Field& request, TranslatedJob& job) {
  if (!request["functions"].items().empty()) {
    request["functions"].fail("this older form is not supported. Send them as `tools`.");
  }
  const std::vector<SharedJson> sent = std::exchange(job.conversation.tools, {});
  const std::vector<Field> tools = request["tools"].items();
  for (size_t i = 0; i < tools.size(); ++i) {
    const Field& tool = tools[i];
    const std::string type = tool["type"].text_or("function");
    if (type == "custom") tool["type"].fail("custom tools are supported only by /v1/responses.");
    if (type != "function") {
      warn_of_hosted_tool(type);
      continue;
    }
    job.conversation.tools.push_back(sent[i]);
    job.schema_fields.push_back(tool["function"].required()["parameters"].path());
  }
}

void read_tool_choice(const Field& choice, TranslatedJob& job) {
  if (!choice) return;
  if (choice.is_text()) {
    job.tool_choice.mode = read_tool_mode(choice);
  } else if (const Field allowed = choice["allowed_tools"]) {
    job.tool_choice.mode = read_tool_mode(allowed["mode"]);
    std::vector<std::string> names;
    for (const Field& tool : allowed["tools"].items()) {
      names.push_back(tool["function"]["name"].text());
    }
    job.allow_tools(names);
  } else {
    const Field name = choice["function"]["name"];
    job.tool_choice = {ToolChoice::Mode::named, name.text(), name.path()};
  }
}

}  // namespace

TranslatedJob read_openai_chat_request(const Field& request) {
  TranslatedJob job;
  job.conversation = read_openai_conversation(request.json());
  read_chat_job_fields(request, job);
  keep_function_tools(request, job);
  read_tool_choice(request["tool_choice"], job);
  job.parallel_calls = request["parallel_tool_calls"].flag_or(true);
  read_content_format(request["response_format"], job);

  read_thinking(request["thinking"], job);
  if (const Field reasoning = request["reasoning"]; reasoning.is_object()) {  // OpenRouter's
    read_thinking(reasoning["enabled"], job);
    read_effort(reasoning["effort"], job);
  }
  read_effort(request["reasoning_effort"], job);

  if (request["logprobs"].flag_or(false)) {
    const auto rivals = request["top_logprobs"].optional_integer(0, kMostTopLogprobs);
    job.top_logprobs = static_cast<int>(rivals.value_or(0));
  }
  return job;
}

}  // namespace synod
