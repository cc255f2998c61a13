// The routes of the Responses API, and its reply.
#include "server/responses.h"

#include <nlohmann/json.hpp>

#include <algorithm>

#include "server/router.h"

namespace synod {
namespace {

Json usage_json(const GenerationReport& report) {
  return {{"input_tokens", report.prompt_tokens},
          {"input_tokens_details",
           {{"cached_tokens", report.cached_tokens}, {"cache_write_tokens", 0}}},
          {"output_tokens", report.completion_tokens},
          {"output_tokens_details", {{"reasoning_tokens", report.reasoning_tokens}}},
          {"total_tokens", report.prompt_tokens + report.completion_tokens}};
}

// A response in progress, with the settings of its request.
Json new_response(const Field& request, const std::string& model) {
  Json response = {{"id", new_id("resp_")},
                   {"object", "response"},
                   {"created_at", unix_seconds()},
                   {"status", "in_progress"},
                   {"model", model},
                   {"output", Json::array()},
                   {"error", nullptr},
                   {"incomplete_details", nullptr},
                   {"usage", nullptr},
                   {"store", false},
                   {"parallel_tool_calls", true},
                   {"tool_choice", "auto"},
                   {"tools", Json::array()}};
  for (const char* key :
       {"parallel_tool_calls", "tool_choice", "tools", "instructions", "max_output_tokens",
        "metadata", "prompt_cache_key", "reasoning", "temperature", "text", "top_p"}) {
    if (const Field field = request[key]) response[key] = field.json();
  }
  return response;
}

// A grammar gives a custom tool its one argument. Without one, the model may write anything.
std::string custom_input(const std::string& arguments) {
  const Json parsed = parse_json(arguments, "the call's arguments");
  const Field input = Field(parsed)[kCustomInput];
  return input.is_text() ? input.text() : arguments;
}

// Builds a response from events, and streams it if the exchange has begun events.
class ResponseWriter {
 public:
  ResponseWriter(Exchange& exchange, const ResponsesRequest& request, const std::string& model)
      : exchange_(exchange),
        request_(request),
        response_(new_response(Field(exchange.json()), model)) {
    send_response("response.created");
    send_response("response.in_progress");
  }

  const Json& response() const { return response_; }

  void write(Generation& generation) {
    for (auto event = generation.next(); event.kind != Kind::end; event = generation.next()) {
      add(event);
    }
    const bool cut = generation.report().finish == Finish::length;
    // Codex runs a call when its item is done, so one that was cut off never is.
    if (open_ == Open::function || open_ == Open::custom) open_ = Open::none;
    close(cut ? "incomplete" : "completed");
    response_["status"] = cut ? "incomplete" : "completed";
    response_["usage"] = usage_json(generation.report());
    if (cut) response_["incomplete_details"] = {{"reason", "max_output_tokens"}};
    send_response(cut ? "response.incomplete" : "response.completed");
  }

  void fail(const ApiError& error) {
    const char* code = error.kind == ApiError::Kind::context_overflow  ? "context_length_exceeded"
                       : error.kind == ApiError::Kind::invalid_request ? "invalid_prompt"
                       : error.kind == ApiError::Kind::rate_limit      ? "rate_limit_exceeded"
                                                                       : "server_error";
    open_ = Open::none;
    response_["status"] = "failed";
    response_["error"] = {{"code", code}, {"message", error.what()}};
    send_response("response.failed");
  }

 private:
  using Kind = GenerationEvent::Kind;
  enum class Open { none, reasoning, message, function, custom };

  void add(const GenerationEvent& event) {
    switch (event.kind) {
      case Kind::reasoning:
        return add_reasoning(event.text);
      case Kind::text:
        return add_text(event.text);
      case Kind::call_start:
        return open_call(event.text);
      case Kind::arguments:
        text_ += event.text;
        if (open_ == Open::custom) return;
        return send_in_item("response.function_call_arguments.delta", {{"delta", event.text}});
      case Kind::call_end:
        return close();
      case Kind::logprobs:
        return new_logprobs_.push_back(logprobs_json(event.logprobs));
      case Kind::idle:
        return send_response("response.in_progress");  // Codex's timer ignores a comment
      default:
        return;
    }
  }

  void add_reasoning(const std::string& piece) {
    if (open_ != Open::reasoning) {
      open(Open::reasoning, "rs_",
           {{"type", "reasoning"}, {"summary", Json::array()}, {"content", Json::array()}});
      send_parts("added");
    }
    text_ += piece;
    send_in_item("response.reasoning_text.delta", {{"content_index", 0}, {"delta", piece}});
    if (!request_.summarize) return;
    send_in_item("response.reasoning_summary_text.delta", {{"summary_index", 0}, {"delta", piece}});
  }

  void add_text(const std::string& piece) {
    if (open_ != Open::message) {
      open(Open::message, "msg_",
           {{"type", "message"}, {"role", "assistant"}, {"content", Json::array()}});
      drop_logprobs_of_markers(piece);
      send_parts("added");
    }
    text_ += piece;
    const Json logprobs = std::exchange(new_logprobs_, Json::array());
    logprobs_.insert(logprobs_.end(), logprobs.begin(), logprobs.end());
    send_in_item("response.output_text.delta",
                 {{"content_index", 0}, {"delta", piece}, {"logprobs", logprobs}});
  }

  // Keeps only the last tokens, which spell a text's first piece.
  void drop_logprobs_of_markers(const std::string& piece) {
    auto first = new_logprobs_.end();
    for (size_t bytes = 0; bytes < piece.size() && first != new_logprobs_.begin();) {
      bytes += (*--first)["bytes"].size();
    }
    new_logprobs_.erase(new_logprobs_.begin(), first);
  }

  void open_call(const std::string& flat_name) {
    const auto found = std::ranges::find(request_.tools, flat_name, &ResponsesTool::flat_name);
    const ResponsesTool tool =
        found == request_.tools.end() ? ResponsesTool{.name = flat_name} : *found;
    Json item = {{"type", tool.custom ? "custom_tool_call" : "function_call"},
                 {"call_id", new_id("call_")},
                 {"name", tool.name},
                 {tool.custom ? "input" : "arguments", ""}};
    if (!tool.space.empty()) item["namespace"] = tool.space;
    open(tool.custom ? Open::custom : Open::function, tool.custom ? "ctc_" : "fc_", item);
  }

  void open(Open kind, std::string_view id_prefix, const Json& fields) {
    close();
    open_ = kind;
    item_ = {{"id", new_id(id_prefix)}, {"status", "in_progress"}};
    item_.update(fields);
    send("response.output_item.added", {{"output_index", output_index()}, {"item", item_}});
  }

  void close(const char* status = "completed") {
    if (open_ == Open::none) return;
    Json item = item_so_far();
    item["status"] = status;
    if (open_ == Open::reasoning) {
      send_in_item("response.reasoning_text.done", {{"content_index", 0}, {"text", text_}});
      if (request_.summarize) {
        send_in_item("response.reasoning_summary_text.done",
                     {{"summary_index", 0}, {"text", text_}});
      }
      if (request_.carry_reasoning)
        item["encrypted_content"] = std::string(kCarriedReasoning) + text_;
      send_parts("done");
    } else if (open_ == Open::message) {
      send_in_item("response.output_text.done",
                   {{"content_index", 0}, {"text", text_}, {"logprobs", logprobs_}});
      send_parts("done");
    } else if (open_ == Open::function) {
      send_in_item("response.function_call_arguments.done",
                   {{"name", item["name"]}, {"arguments", text_}});
    } else {
      item["input"] = custom_input(text_);
      send_in_item("response.custom_tool_call_input.delta", {{"delta", item["input"]}});
      send_in_item("response.custom_tool_call_input.done", {{"input", item["input"]}});
    }
    send("response.output_item.done", {{"output_index", output_index()}, {"item", item}});
    response_["output"].push_back(std::move(item));
    open_ = Open::none;
    text_.clear();
    logprobs_.clear();
  }

  bool has_summary() const { return open_ == Open::reasoning && request_.summarize; }
  Json summary_part() const { return {{"type", "summary_text"}, {"text", text_}}; }

  Json content_part() const {
    if (open_ == Open::reasoning) return {{"type", "reasoning_text"}, {"text", text_}};
    return {{"type", "output_text"},
            {"text", text_},
            {"annotations", Json::array()},
            {"logprobs", logprobs_}};
  }

  Json item_so_far() const {
    Json item = item_;
    if (open_ == Open::function) item["arguments"] = text_;
    if (item.contains("content")) item["content"].push_back(content_part());
    if (has_summary()) item["summary"].push_back(summary_part());
    return item;
  }

  size_t output_index() const { return response_["output"].size(); }

  // `stage` is "added" or "done".
  void send_parts(const std::string& stage) {
    send_in_item("response.content_part." + stage,
                 {{"content_index", 0}, {"part", content_part()}});
    if (!has_summary()) return;
    send_in_item("response.reasoning_summary_part." + stage,
                 {{"summary_index", 0}, {"part", summary_part()}});
  }

  void send_in_item(const std::string& type, Json fields) {
    fields["item_id"] = item_["id"];
    fields["output_index"] = output_index();
    send(type, fields);
  }

  // A client may replace what it has gathered with this, so it holds the open item too.
  void send_response(const std::string& type) {
    if (!exchange_.streaming()) return;
    Json fields = {{"response", response_}};
    if (open_ != Open::none) fields["response"]["output"].push_back(item_so_far());
    send(type, fields);
  }

  void send(const std::string& type, const Json& fields) {
    if (!exchange_.streaming()) return;
    Json event = {{"type", type}, {"sequence_number", sequence_++}};
    event.update(fields);
    exchange_.send_event(type, event);
  }

  Exchange& exchange_;
  const ResponsesRequest& request_;
  Json response_;  // its output has the items that are done
  int64_t sequence_ = 0;

  Open open_ = Open::none;
  Json item_;  // as it was added
  std::string text_;
  Json logprobs_ = Json::array();
  Json new_logprobs_ = Json::array();  // of tokens that have given no event yet
};

// Codex shows a 400 and stops. It trims or compacts its history only after a failed response.
bool wants_overflow_as_event(const HttpRequest& request) {
  return request.header("originator") ||
         request.header("user-agent").value_or("").starts_with("codex");
}

void create_response(Exchange& exchange, Service& service) {
  const Field body(exchange.json());
  const bool stream = body["stream"].flag_or(false);
  ResponsesRequest request = read_responses_request(body);
  std::unique_ptr<Generation> generation;
  try {
    generation = start_translated(std::exchange(request.job, {}), service, exchange);
  } catch (const Error& thrown) {
    const ApiError error = ApiError::from(thrown);
    const bool overflow = error.kind == ApiError::Kind::context_overflow;
    if (!overflow || !stream || !wants_overflow_as_event(exchange.request())) throw;
    exchange.note(error.what());
    exchange.begin_events();
    return ResponseWriter(exchange, request, body["model"].text_or("")).fail(error);
  }

  if (stream) exchange.begin_events();
  ResponseWriter writer(exchange, request, generation->model());
  try {
    writer.write(*generation);
  } catch (const Error& error) {
    if (!stream) throw;
    exchange.note(error.what());
    writer.fail(ApiError::from(error));
  }
  if (!stream) exchange.respond_json(writer.response());
}

void count_input_tokens(Exchange& exchange, Service& service) {
  const int64_t count = service.count_tokens(read_responses_request(Field(exchange.json())).job);
  exchange.respond_json({{"object", "response.input_tokens"}, {"input_tokens", count}});
}

}  // namespace

void add_responses_routes(Router& router) {
  for (const std::string path : {"/v1/responses", "/responses"}) {
    router.add({.method = "POST", .path = path, .handler = create_response});
    router.add({.method = "POST", .path = path + "/input_tokens", .handler = count_input_tokens});
  }
}

}  // namespace synod
