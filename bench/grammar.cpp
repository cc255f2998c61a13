// Writes replies under the server's constraints without a model, and reads them with its parser:
//
//   bench_grammar TOKENIZER_FOLDER < requests.jsonl > results.jsonl
//
// A reply follows the request's `script` for as long as that is allowed. Then it draws up to
// `max_tokens` tokens at random, and often starts one of the `favoured` phrases instead.
// tests/e2e/test_grammars.py and bench/grammar.py write the requests.
#include <nlohmann/json.hpp>

#include <algorithm>
#include <chrono>
#include <iostream>
#include <random>

#include "base/error.h"
#include "chat/dialect.h"
#include "chat/json_values.h"
#include "chat/parse/dialect_parser.h"
#include "chat/reply_constraint.h"
#include "text/tokenizer.h"

namespace synod {
namespace {

using Clock = std::chrono::steady_clock;

double microseconds_since(Clock::time_point start) {
  return std::chrono::duration<double, std::micro>(Clock::now() - start).count();
}

ReplyRules rules_of(const Json& request, const Dialect* dialect) {
  using Choice = ReplyRules::Choice;
  const auto choice = request.value("tool_choice", "auto");
  ReplyRules rules{.syntax = dialect != nullptr ? &dialect->syntax : nullptr,
                   .reasoning_open = request.value("reasoning_open", false),
                   .reasoning_may_open = !request.value("reasoning_open", false),
                   .reasoning_budget = request.value("reasoning_budget", -1),
                   .choice = choice == "auto"       ? Choice::automatic
                             : choice == "none"     ? Choice::none
                             : choice == "required" ? Choice::required
                                                    : Choice::named,
                   .chosen_tool = choice,
                   .parallel_calls = request.value("parallel", true),
                   .earlier_calls = request.value("earlier_calls", 0),
                   .content_gbnf = request.value("gbnf", ""),
                   .content_field = request.contains("gbnf") ? "grammar" : "json_schema"};
  for (const Json& tool : request.value("tools", Json::array())) {
    rules.tools.push_back(std::make_shared<const Json>(tool));
  }
  if (request.contains("schema"))
    rules.content_schema = std::make_shared<const Json>(request["schema"]);
  return rules;
}

class Reply {
 public:
  Reply(const Tokenizer& tokenizer, std::unique_ptr<Constraint> constraint)
      : tokenizer_(tokenizer), constraint_(std::move(constraint)), logits_(tokenizer.size()) {
    look_ahead();
  }

  // Whether all of it was allowed.
  bool follow(const std::vector<Token>& tokens) {
    return std::all_of(tokens.begin(), tokens.end(), [&](Token token) { return take(token); });
  }

  void wander(std::mt19937& random, const std::vector<std::vector<Token>>& favoured, int steps) {
    for (int step = 0; step < steps && !ended_; ++step) {
      if (random() % 4 == 0 && take(stop())) return;
      const size_t before = text_.size();
      if (!favoured.empty() && random() % 2 == 0) follow(favoured[random() % favoured.size()]);
      if (text_.size() > before) continue;
      std::vector<Token> choices;
      for (Token token = 0; token < tokenizer_.size(); ++token) {
        if (allowed(token)) choices.push_back(token);
      }
      take(choices.at(random() % choices.size()));
    }
  }

  Json report(const Dialect* dialect, const ReplyRules& rules) const {
    Json result = {{"text", text_},
                   {"whole", ended_ || allowed(stop())},
                   {"mask_us", mask_us_},
                   {"apply_us", apply_us_}};
    if (dialect == nullptr) return result;
    const auto parser =
        make_reply_parser(*dialect, tools_by_name(rules.tools),
                          rules.reasoning_open ? ReplyStart::reasoning : ReplyStart::undecided);
    ReplyEvents events = parser->feed(text_);
    for (const ReplyEvent& event : parser->finish(false)) events.push_back(event);
    std::string reasoning, content, name, arguments;
    result["calls"] = Json::array();
    for (const auto& [kind, text] : events) {
      using Kind = ReplyEvent::Kind;
      if (kind == Kind::reasoning) reasoning += text;
      if (kind == Kind::text) content += text;
      if (kind == Kind::call_start) name = text;
      if (kind == Kind::arguments) arguments += text;
      if (kind == Kind::call_end)
        result["calls"].push_back(Json::array({name, std::exchange(arguments, {})}));
    }
    result["reasoning"] = reasoning;
    result["content"] = content;
    return result;
  }

 private:
  Token stop() const { return tokenizer_.special().stop.front(); }
  bool allowed(Token token) const { return logits_[token] == 0; }

  bool take(Token token) {
    if (ended_ || !allowed(token)) return false;
    const std::vector<Token>& stops = tokenizer_.special().stop;
    ended_ = std::find(stops.begin(), stops.end(), token) != stops.end();
    if (ended_) return true;
    text_ += tokenizer_.bytes(token);
    if (constraint_) constraint_->accept(token);
    look_ahead();
    return true;
  }

  void look_ahead() {
    if (!constraint_) return;
    auto start = Clock::now();
    constraint_->prepare();
    mask_us_.push_back(static_cast<int>(microseconds_since(start)));
    std::fill(logits_.begin(), logits_.end(), 0.0F);
    start = Clock::now();
    constraint_->apply(logits_);
    apply_us_.push_back(static_cast<int>(microseconds_since(start)));
  }

  const Tokenizer& tokenizer_;
  std::unique_ptr<Constraint> constraint_;
  std::vector<float> logits_;
  std::string text_;
  bool ended_ = false;
  std::vector<int> mask_us_;
  std::vector<int> apply_us_;
};

// A script is a text, or a list of texts that are encoded apart and of token ids. With `spelled`,
// no text becomes a special token.
std::vector<Token> tokens_of(const Json& script, bool spelled, const Tokenizer& tokenizer) {
  std::vector<Token> tokens;
  for (const Json& piece : script) {
    if (piece.is_number()) {
      tokens.push_back(piece);
      continue;
    }
    const auto text = piece.get<std::string>();
    const TextRange whole{0, text.size()};
    for (const Token token : tokenizer.encode(text, {&whole, spelled ? 1U : 0U}))
      tokens.push_back(token);
  }
  return tokens;
}

Json answer(const Json& request, const Tokenizer& tokenizer, const ConstraintCompiler& compiler) {
  const Dialect* dialect =
      request.contains("dialect") ? &dialect_named(request["dialect"].get<std::string>()) : nullptr;
  const ReplyRules rules = rules_of(request, dialect);
  std::vector<std::vector<Token>> favoured;
  for (const Json& phrase : request.value("favoured", Json::array())) {
    favoured.push_back(tokens_of(phrase, false, tokenizer));
    favoured.push_back(tokens_of(phrase, true, tokenizer));
  }

  const auto start = Clock::now();
  std::unique_ptr<Constraint> constraint = compiler.compile(rules);
  const double compile_us = microseconds_since(start);
  Reply reply(tokenizer, std::move(constraint));
  const bool followed = reply.follow(
      tokens_of(request.value("script", Json()), request.value("spelled", false), tokenizer));
  std::mt19937 random(request.value("seed", 0));
  reply.wander(random, favoured, request.value("max_tokens", 0));
  Json result = reply.report(dialect, rules);
  result["followed"] = followed;
  result["compile_us"] = compile_us;
  return result;
}

void run(const std::filesystem::path& folder) {
  const auto tokenizer = load_tokenizer(folder);
  const ConstraintCompiler compiler(*tokenizer, tokenizer->size());
  for (std::string line; std::getline(std::cin, line);) {
    Json result;
    try {
      result = answer(parse_json(line, "request"), *tokenizer, compiler);
    } catch (const Error& error) {
      result = {{"error", error.what()}};
    }
    std::cout << result.dump(-1, ' ', false, Json::error_handler_t::replace) << std::endl;
  }
}

}  // namespace
}  // namespace synod

int main(int argc, char** argv) {
  try {
    if (argc != 2) throw synod::Error("Usage: bench_grammar TOKENIZER_FOLDER < requests.jsonl");
    synod::run(argv[1]);
  } catch (const synod::Error& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
