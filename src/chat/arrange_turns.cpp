#include <fmt/core.h>

#include <algorithm>
#include <deque>
#include <set>
#include <span>

#include "chat/history.h"
#include "chat/json_values.h"

namespace synod {
namespace {

constexpr size_t kNone = SIZE_MAX;

bool is_assistant(const Turn& turn) { return turn.message.role == "assistant"; }
bool is_result(const Turn& turn) { return turn.message.role == "tool"; }

void append_paragraph(std::string& text, std::string_view more) {
  if (!text.empty() && !more.empty()) text += "\n\n";
  text += more;
}

void append_text(Turn& turn, std::string_view more) {
  Message::Content& content = turn.message.content;
  if (!std::holds_alternative<std::string>(content)) content = std::string();
  append_paragraph(std::get<std::string>(content), more);
}

void join_assistants(Turn& first, Turn& second) {
  append_text(first, second.text());
  if (const auto& more = second.message.reasoning) {
    if (!first.message.reasoning) first.message.reasoning = "";
    append_paragraph(*first.message.reasoning, *more);
  }
  std::ranges::move(second.message.tool_calls, std::back_inserter(first.message.tool_calls));
}

// For each call, the index among `turns` of its result, or kNone. Ids decide, and among equal ids
// the order does. Results that are left take the calls that are left, by name and then in order,
// unless their id is that of a call that they cannot answer.
std::vector<size_t> pair_results(const std::vector<ToolCall>& calls, std::span<const Turn> turns,
                                 const std::set<std::string>& known_ids) {
  std::vector<size_t> results(calls.size(), kNone);
  std::vector<bool> paired(turns.size());
  const auto pair_by = [&](auto key_of_call, auto key_of_result, bool by_id) {
    std::map<std::string, std::deque<size_t>> waiting;
    for (size_t i = 0; i < calls.size(); ++i) {
      if (results[i] == kNone) waiting[key_of_call(calls[i])].push_back(i);
    }
    for (size_t i = 0; i < turns.size(); ++i) {
      const std::string id = turns[i].message.tool_call_id.value_or("");
      if (paired[i] || !is_result(turns[i]) || known_ids.contains(id) != by_id) continue;
      std::deque<size_t>& candidates = waiting[key_of_result(turns[i].message)];
      if (candidates.empty()) continue;
      results[candidates.front()] = i;
      candidates.pop_front();
      paired[i] = true;
    }
  };
  const auto anything = [](const auto&) { return std::string(); };
  pair_by([](const ToolCall& call) { return call.id.value_or(""); },
          [](const Message& result) { return result.tool_call_id.value_or(""); }, true);
  pair_by([](const ToolCall& call) { return call.name; },
          [](const Message& result) { return result.name.value_or(""); }, false);
  pair_by(anything, anything, false);
  return results;
}

class Arranger {
 public:
  Arranger(const TemplateTraits& traits, const Dialect& dialect)
      : traits_(traits), dialect_(dialect) {}

  std::vector<Turn> arrange(std::span<Turn> turns) {
    while (!turns.empty()) {
      if (!is_assistant(turns.front())) {
        add_other(turns.front());
        turns = turns.subspan(1);
        continue;
      }
      const auto others = std::find_if_not(turns.begin(), turns.end(), is_assistant);
      const auto end = std::find_if(others, turns.end(), is_assistant);
      add_exchange({turns.begin(), others}, {others, end});
      turns = {end, turns.end()};
    }
    return std::move(out_);
  }

 private:
  // A run of the assistant's messages, and all others up to its next.
  void add_exchange(std::span<Turn> assistants, std::span<Turn> others) {
    // Some clients send each of a turn's calls as a message of its own, and then all results.
    const bool has_results = std::ranges::any_of(others, is_result);
    Turn* last = &assistants.front();
    for (Turn& next : assistants.subspan(1)) {
      if (has_results && !last->message.tool_calls.empty()) {
        join_assistants(*last, next);
      } else {
        add_assistant(*std::exchange(last, &next), {});
      }
    }
    add_assistant(*last, others);
  }

  void add_assistant(Turn& turn, std::span<Turn> others) {
    std::vector<ToolCall>& calls = turn.message.tool_calls;
    if (!traits_.keeps_calls) write_calls_as_text(turn);
    for (const ToolCall& call : calls) {
      if (!call.id.value_or("").empty()) known_ids_.insert(*call.id);
    }
    const std::vector<size_t> results = pair_results(calls, others, known_ids_);
    std::vector<Turn> answers;
    std::vector<bool> answered(others.size());
    size_t missing = 0;
    for (size_t i = 0; i < calls.size(); ++i) {
      // Clients repeat and omit ids. Mistral's template takes only nine letters or digits.
      calls[i].id = fmt::format("{:09}", ++calls_);
      if (results[i] == kNone) {
        ++missing;
        continue;
      }
      for (; missing > 0 && dialect_.results_in_call_order; --missing) {
        answers.push_back({{.role = "tool", .content = "[no result]"}, turn.source});
      }
      answered[results[i]] = true;
      answers.emplace_back(std::move(others[results[i]])).message.tool_call_id = calls[i].id;
    }
    if (!dialect_.results_in_call_order) std::ranges::sort(answers, {}, &Turn::source);

    push(turn);
    for (Turn& answer : answers) push(answer);
    for (size_t i = 0; i < others.size(); ++i) {
      if (!answered[i]) add_other(others[i]);
    }
  }

  static void write_calls_as_text(Turn& turn) {
    for (const ToolCall& call : std::exchange(turn.message.tool_calls, {})) {
      append_text(turn, fmt::format("[called {} with {}]", call.name, as_text(call.arguments)));
    }
  }

  void add_other(Turn& turn) {
    const std::string& role = turn.message.role;
    if (role == "system") return add_system(turn);
    if (role == "tool") return add_note(turn, "tool_result");
    if (role != "user" && !traits_.keeps_other_roles) return add_note(turn, role);
    // Some templates insist that the user and the assistant take turns.
    if (role == "user" && std::exchange(last_is_note_, false)) {
      return append_text(out_.back(), turn.text());
    }
    push(turn);
  }

  void add_system(Turn& turn) {
    if (out_.empty() ? traits_.keeps_first_system : traits_.keeps_later_system) return push(turn);
    if (!out_.empty() && out_.back().message.role == "system") {
      return append_text(out_.back(), turn.text());
    }
    add_note(turn, "system");
  }

  // It joins the message before it where it can. As a user's message of its own it would end the
  // tool loop, and the template would drop that loop's reasoning.
  void add_note(const Turn& turn, std::string_view tag) {
    if (out_.empty() || (!is_result(out_.back()) && out_.back().message.role != "user")) {
      out_.push_back({{.role = "user"}, turn.source});
      last_is_note_ = true;
    }
    append_text(out_.back(), fmt::format("<{0}>\n{1}\n</{0}>", tag, turn.text()));
  }

  void push(Turn& turn) {
    out_.push_back(std::move(turn));
    last_is_note_ = false;
  }

  const TemplateTraits& traits_;
  const Dialect& dialect_;
  std::vector<Turn> out_;
  std::set<std::string> known_ids_;
  size_t calls_ = 0;
  bool last_is_note_ = false;
};

}  // namespace

std::vector<Turn> arrange_turns(std::vector<Turn> turns, const TemplateTraits& traits,
                                const Dialect& dialect) {
  return Arranger(traits, dialect).arrange(turns);
}

}  // namespace synod
