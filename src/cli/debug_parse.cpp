#include <nlohmann/json.hpp>

#include "base/error.h"
#include "chat/json_values.h"
#include "chat/parse/dialect_parser.h"
#include "cli/commands.h"
#include "cli/output.h"

namespace synod {
namespace {

using Kind = ReplyEvent::Kind;

// Null or absent gives `fallback`, and is an error if that is null too.
Json field(const Json& object, const char* key, Json::value_t type, const Json& fallback = {}) {
  Json value = object.value(key, Json());
  if (value.is_null()) value = fallback;
  if (value.type() != type) {
    throw Error("{}: expected {}, found {}.", key, Json(type).type_name(), value.type_name());
  }
  return value;
}

class Case {
 public:
  explicit Case(const Json& json) {
    using Type = Json::value_t;
    if (!json.is_object()) throw Error("expected one JSON object, found {}.", json.type_name());
    dialect_ = &dialect_named(field(json, "format", Type::string).get<std::string>());
    output_ = field(json, "output", Type::string).get<std::string>();
    if (field(json, "thinking_open", Type::boolean, false) == true) start_ = ReplyStart::reasoning;
    const Json expect = field(json, "expect", Type::object, Json::object());
    const bool expects_limit = expect.value("finish_reason", Json()) == "length";
    truncated_ = field(json, "truncated", Type::boolean, expects_limit) == true;
    std::vector<SharedJson> tools;
    for (const Json& tool : field(json, "tools", Type::array, Json::array())) {
      tools.push_back(std::make_shared<const Json>(tool));
    }
    tools_ = tools_by_name(tools);
  }

  size_t size() const { return output_.size(); }
  bool truncated() const { return truncated_; }

  // Feeds `first` bytes and then `chunk` at a time. Pieces of one kind are joined.
  ReplyEvents parse(size_t first, size_t chunk) const {
    const auto parser = make_reply_parser(*dialect_, tools_, start_);
    const std::string_view output = output_;
    ReplyEvents joined;
    join(joined, parser->feed(output.substr(0, first)));
    for (size_t at = first; at < output.size(); at += chunk) {
      join(joined, parser->feed(output.substr(at, chunk)));
    }
    join(joined, parser->finish(truncated_));
    return joined;
  }

 private:
  static void join(ReplyEvents& joined, const ReplyEvents& more) {
    for (const ReplyEvent& event : more) {
      try {
        Json(event.text).dump();
      } catch (const Json::type_error&) {
        throw Error("The parser gave a piece that is not UTF-8. This is a bug in Synod.");
      }
      if (!joined.empty() && joined.back().kind == event.kind) {
        joined.back().text += event.text;
      } else {
        joined.push_back(event);
      }
    }
  }

  const Dialect* dialect_;
  std::string output_;
  ToolsByName tools_;
  ReplyStart start_ = ReplyStart::undecided;
  bool truncated_ = false;
};

Case read_case(const std::string& file) {
  const Json json = read_json_file(file);
  try {
    return Case(json);
  } catch (const Error& error) {
    throw Error("{}: {}", file, error.what());
  }
}

// Arguments are printed as a client gets them: read and written again, a long number would change.
std::string summary(const ReplyEvents& events, bool truncated) {
  std::string reasoning;
  std::string content;
  std::string calls;
  std::string call;
  for (const auto& [kind, text] : events) {
    if (kind == Kind::reasoning) reasoning += text;
    if (kind == Kind::text) content += text;
    if (kind == Kind::call_start) call = R"({"name": )" + Json(text).dump() + R"(, "arguments": )";
    if (kind == Kind::arguments) call += text;
    if (kind == Kind::call_end) calls += (calls.empty() ? "" : ", ") + call + "}";
  }
  const char* finished = calls.empty() ? "stop" : "tool_calls";
  return fmt::format(
      R"({{"reasoning_content": {}, "content": {}, "tool_calls": [{}], "finish_reason": "{}"}})",
      Json(reasoning).dump(), Json(content).dump(), calls, truncated ? "length" : finished);
}

}  // namespace

void debug_parse_command(const Options& options) {
  const Case input = read_case(*options.file);
  const ReplyEvents events = input.parse(0, options.chunk > 0 ? options.chunk : input.size());
  for (size_t at = 1; options.every_split && at < input.size(); ++at) {
    const ReplyEvents other = input.parse(at, input.size());
    if (other == events) continue;
    throw Error("{}: cut at byte {}, the output gives other events: {}", *options.file, at,
                summary(other, input.truncated()));
  }
  print(summary(events, input.truncated()) + "\n");
}

}  // namespace synod
