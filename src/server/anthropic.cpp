// The routes of Anthropic's Messages API, their replies and their errors.
#include "server/anthropic.h"

#include <nlohmann/json.hpp>

#include "server/router.h"

namespace synod {
namespace {

// Clients want one, and send it back. It proves nothing, and none is checked.
constexpr std::string_view kSignature = "c3lub2Q=";

const char* error_type(ApiError::Kind kind) {
  using enum ApiError::Kind;
  switch (kind) {
    case authentication:
      return "authentication_error";
    case permission:
      return "permission_error";
    case not_found:
      return "not_found_error";
    case timeout:
      return "timeout_error";
    case too_large:
      return "request_too_large";
    case rate_limit:
      return "rate_limit_error";
    case unavailable:
      return "overloaded_error";
    case internal:
    case not_implemented:
      return "api_error";
    default:
      return "invalid_request_error";
  }
}

Json anthropic_error(const ApiError& error) {
  // Claude Code compacts its history when it reads these words.
  const std::string message = error.kind == ApiError::Kind::context_overflow
                                  ? fmt::format("prompt is too long: {} tokens > {} maximum",
                                                error.prompt_tokens, error.context)
                                  : error.what();
  return {{"type", "error"}, {"error", {{"type", error_type(error.kind)}, {"message", message}}}};
}

const char* stop_reason(const GenerationReport& report) {
  switch (report.finish) {
    case Finish::tool_calls:
      return "tool_use";
    case Finish::stop_string:
      return "stop_sequence";
    case Finish::length:
      return report.context_full ? "model_context_window_exceeded" : "max_tokens";
    default:
      return "end_turn";
  }
}

Json usage_json(const GenerationReport& report) {
  return {{"input_tokens", report.prompt_tokens - report.cached_tokens},
          {"cache_creation_input_tokens", 0},
          {"cache_read_input_tokens", report.cached_tokens},
          {"output_tokens", report.completion_tokens}};
}

// A kind of content block, and the names in its deltas.
struct BlockKind {
  const char* type;
  const char* delta_type;
  const char* field;
};

constexpr BlockKind kThinking = {"thinking", "thinking_delta", "thinking"};
constexpr BlockKind kText = {"text", "text_delta", "text"};
constexpr BlockKind kToolUse = {"tool_use", "input_json_delta", "partial_json"};

class MessageWriter {
 public:
  // `likely_first` is the block that keep-alives go into until the reply starts.
  MessageWriter(Exchange& exchange, Generation& generation, const BlockKind& likely_first)
      : exchange_(exchange), generation_(generation), likely_first_(likely_first) {}

  // Streams the message if the exchange has begun events, and returns it.
  Json write() {
    const GenerationReport& report = generation_.report();
    Json message = {{"id", new_id("msg_")},     {"type", "message"},
                    {"role", "assistant"},      {"model", generation_.model()},
                    {"content", Json::array()}, {"stop_reason", nullptr},
                    {"stop_sequence", nullptr}, {"usage", usage_json(report)}};
    send("message_start", {{"message", message}});
    for (auto event = generation_.next(); event.kind != Kind::end; event = generation_.next()) {
      add(event);
    }
    // Clients run a call when its block stops, so one that was cut off never does.
    if (!call_unfinished_) close();

    const bool matched = report.finish == Finish::stop_string;
    const Json ending = {{"stop_reason", stop_reason(report)},
                         {"stop_sequence", matched ? Json(report.stop_string) : Json()}};
    send("message_delta", {{"delta", ending}, {"usage", usage_json(report)}});
    send("message_stop", Json::object());
    message.update(ending);
    message["content"] = std::move(content_);
    message["usage"] = usage_json(report);
    return message;
  }

 private:
  using Kind = GenerationEvent::Kind;

  void add(const GenerationEvent& event) {
    if (event.kind == Kind::reasoning || event.kind == Kind::text) {
      const BlockKind& kind = event.kind == Kind::text ? kText : kThinking;
      if (open_ != &kind) open(kind);
      extend(event.text);
    } else if (event.kind == Kind::call_start) {
      open(kToolUse, event.text);
      call_unfinished_ = true;
    } else if (event.kind == Kind::arguments) {
      extend(event.text);
    } else if (event.kind == Kind::call_end) {
      call_unfinished_ = false;
    } else if (event.kind == Kind::idle && exchange_.streaming()) {
      // The vendor's libraries drop a ping, so their callers' timers need an empty delta. That is
      // why a block stays open until the next one starts.
      send("ping", Json::object());
      if (!open_) open(likely_first_);
      extend("");
    }
  }

  void open(const BlockKind& kind, std::string_view tool = {}) {
    close();
    open_ = &kind;
    block_ = {{"type", kind.type}};
    if (open_ == &kToolUse) {
      block_.update({{"id", new_id("toolu_")}, {"name", tool}, {"input", Json::object()}});
    } else {
      block_[kind.field] = "";
    }
    if (open_ == &kThinking) block_["signature"] = "";
    send("content_block_start", {{"index", content_.size()}, {"content_block", block_}});
  }

  void extend(const std::string& piece) {
    text_ += piece;
    send_delta(open_->delta_type, open_->field, piece);
  }

  void close() {
    if (!open_) return;
    if (open_ != &kToolUse) {
      block_[open_->field] = text_;
    } else if (!exchange_.streaming()) {
      block_["input"] = parse_json(text_, "the call's arguments");
    }
    if (open_ == &kThinking) {
      block_["signature"] = kSignature;
      send_delta("signature_delta", "signature", kSignature);
    }
    send("content_block_stop", {{"index", content_.size()}});
    content_.push_back(std::exchange(block_, {}));
    text_.clear();
    open_ = nullptr;
  }

  void send_delta(const char* type, const char* field, std::string_view piece) {
    send("content_block_delta",
         {{"index", content_.size()}, {"delta", {{"type", type}, {field, piece}}}});
  }

  void send(const char* type, const Json& fields) {
    if (!exchange_.streaming()) return;
    Json event = {{"type", type}};
    event.update(fields);
    exchange_.send_event(type, event);
  }

  Exchange& exchange_;
  Generation& generation_;
  const BlockKind& likely_first_;
  Json content_ = Json::array();  // the blocks that have stopped
  const BlockKind* open_ = nullptr;
  Json block_;
  std::string text_;
  bool call_unfinished_ = false;
};

void create_message(Exchange& exchange, Service& service) {
  const Field request(exchange.json());
  const bool stream = request["stream"].flag_or(false);
  TranslatedJob job = read_anthropic_request(request);
  const bool continues =
      job.continue_final_message && job.conversation.messages.back().role == "assistant";
  const bool reasons = job.thinking.value_or(true) && !continues;
  const auto generation = start_translated(std::move(job), service, exchange);
  if (stream) exchange.begin_events();
  const Json message = MessageWriter(exchange, *generation, reasons ? kThinking : kText).write();
  if (!stream) exchange.respond_json(message);
}

void count_tokens(Exchange& exchange, Service& service) {
  TranslatedJob job = read_anthropic_request(Field(exchange.json()));
  exchange.respond_json({{"input_tokens", service.count_tokens(std::move(job))}});
}

}  // namespace

void add_anthropic_routes(Router& router) {
  const ErrorShape errors = {anthropic_error, "error"};
  router.add({"POST", "/v1/messages", create_message, errors});
  router.add({"POST", "/v1/messages/count_tokens", count_tokens, errors});
}

}  // namespace synod
