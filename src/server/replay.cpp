#include "server/replay.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "chat/parse/reply_input.h"

namespace synod {
namespace {

constexpr size_t kMostPassed = 1 << 16;

bool same_value(const Json& a, const Json& b) {
  // Beyond this, numbers that differ may be read as one.
  const auto is_exact = [](const Json& value) {
    return !value.is_number_float() || std::abs(value.get<double>()) < 0x1p53;
  };
  if (!a.is_structured()) return a == b && is_exact(a) && is_exact(b);
  if (a.type() != b.type() || a.size() != b.size()) return false;
  if (a.is_array()) return std::equal(a.begin(), a.end(), b.begin(), same_value);
  std::map<std::string_view, const Json*> members;
  for (const auto& [key, value] : b.get_ref<const Json::object_t&>()) members[key] = &value;
  return std::ranges::all_of(a.get_ref<const Json::object_t&>(), [&](const auto& member) {
    const auto other = members.find(member.first);
    return other != members.end() && same_value(member.second, *other->second);
  });
}

bool same_call(const SaidTurn::Call& a, const SaidTurn::Call& b) {
  if (a.name != b.name || !a.whole || !b.whole) return false;
  try {
    return a.arguments == b.arguments ||
           same_value(parse_json(a.arguments, ""), parse_json(b.arguments, ""));
  } catch (const Error&) {
    return false;
  }
}

cache::Digest after(const cache::Digest& context, std::span<const Token> turn) {
  return cache::digest_of({cache::bytes_of(context), cache::bytes_of(turn)});
}

// Kimi and MiniMax do not count the tags of reasoning and calls as control tokens.
bool is_marker(const Tokenizer& tokenizer, Token token) {
  if (tokenizer.is_control(token)) return true;
  const std::string_view text = tokenizer.bytes(token);
  if (!text.starts_with('<') || !text.ends_with('>')) return false;
  const TextRange all = {0, text.size()};
  return tokenizer.encode(text, {}) != tokenizer.encode(text, {&all, 1});
}

std::vector<Token> joined(std::span<const Token> first, std::span<const Token> second) {
  std::vector<Token> all(first.begin(), first.end());
  all.insert(all.end(), second.begin(), second.end());
  return all;
}

}  // namespace

SaidTurn::SaidTurn(std::string_view generated, const ParserMaker& make_parser) {
  const std::unique_ptr<ReplyParser> parser = make_parser();
  for (const ReplyEvents& events : {parser->feed(generated), parser->finish(false)}) {
    for (const auto& [kind, piece] : events) {
      if (kind == ReplyEvent::Kind::reasoning) reasoning += piece;
      if (kind == ReplyEvent::Kind::text) text += piece;
      if (kind == ReplyEvent::Kind::call_start) calls.push_back({piece});
      if (kind == ReplyEvent::Kind::arguments) calls.back().arguments += piece;
      if (kind == ReplyEvent::Kind::call_end) calls.back().whole = true;
    }
  }
}

bool SaidTurn::means(const SaidTurn& other) const {
  return trimmed(reasoning) == trimmed(other.reasoning) && trimmed(text) == trimmed(other.text) &&
         std::ranges::equal(calls, other.calls, same_call);
}

std::string bytes_of_tokens(const Tokenizer& tokenizer, std::span<const Token> tokens) {
  std::string bytes;
  for (const Token token : tokens) bytes += tokenizer.bytes(token);
  return bytes;
}

size_t Replay::turn_length(Tokens tokens) const {
  return std::ranges::find_first_of(tokens, tokenizer_.special().stop) - tokens.begin();
}

cache::Digest Replay::skip_turns(Tokens& tokens) const {
  cache::Digest context = {};
  for (size_t length = 0; (length = turn_length(tokens)) < tokens.size();) {
    context = after(context, tokens.first(length + 1));
    tokens = tokens.subspan(length + 1);
  }
  return context;
}

bool Replay::fits(const cache::Turn& known, Tokens turn, const ParserMaker& make_parser) const {
  const std::vector<Token> all = joined(known.opening, known.reply);
  if (std::ranges::equal(all, turn)) return true;
  // Other models' turns share the folder.
  if (std::ranges::any_of(all, [&](Token token) { return token < 0 || token >= vocabulary_; })) {
    return false;
  }
  // Text that only spells a marker is not that marker.
  const auto markers = [&](Tokens tokens) {
    std::vector<Token> found;
    std::ranges::copy_if(tokens, std::back_inserter(found),
                         [&](Token token) { return is_marker(tokenizer_, token); });
    return found;
  };
  const std::string opening = bytes_of_tokens(tokenizer_, known.opening);
  const std::string sent = bytes_of_tokens(tokenizer_, turn);
  if (!sent.starts_with(opening) || markers(all) != markers(turn)) return false;
  const std::string generated = bytes_of_tokens(tokenizer_, known.reply);
  const std::string_view replayed = std::string_view(sent).substr(opening.size());
  if (known.reply.empty()) return replayed.empty();
  return generated == replayed ||
         SaidTurn(generated, make_parser).means(SaidTurn(replayed, make_parser));
}

// Of two turns with one meaning the first stays, since a long conversation may follow it.
void Replay::add(const cache::Digest& context, Tokens opening, Tokens reply,
                 const ParserMaker& make_parser) {
  const std::vector<Token> turn = joined(opening, reply);
  const auto is_like = [&](const cache::Turn& known) { return fits(known, turn, make_parser); };
  if (turns_.find(context, is_like)) return;
  turns_.add(context, {{opening.begin(), opening.end()}, {reply.begin(), reply.end()}});
}

int64_t Replay::remember(Tokens prompt, Tokens reply, const ParserMaker& make_parser) {
  const cache::Digest context = skip_turns(prompt);
  add(context, prompt, reply, make_parser);
  const std::lock_guard lock(mutex_);
  return ++clock_;
}

void Replay::restore(std::vector<Token>& prompt, std::span<MediaSpan> media,
                     const ParserMaker& make_parser, bool is_request) {
  std::vector<Token> result;
  cache::Digest context = {};
  Tokens rest = prompt;
  while (!rest.empty()) {
    const Tokens turn = rest.first(turn_length(rest));
    const bool ended = turn.size() < rest.size();
    const int64_t start = rest.data() - prompt.data();
    const size_t new_start = result.size();
    bool has_media = false;
    for (; !media.empty() && media.front().first < start + std::ssize(turn);
         media = media.subspan(1)) {
      media.front().first += std::ssize(result) - start;
      has_media = true;
    }

    std::shared_ptr<const cache::Turn> known;
    if (ended && !has_media) {
      if (is_request) {
        const std::lock_guard lock(mutex_);
        if (passed_.size() == kMostPassed) passed_.clear();
        passed_[context] = clock_;
      }
      known = turns_.find(context,
                          [&](const cache::Turn& one) { return fits(one, turn, make_parser); });
    }
    const std::vector<Token> chosen =
        known ? joined(known->opening, known->reply) : joined(turn, {});
    result.insert(result.end(), chosen.begin(), chosen.end());
    if (!ended) break;
    result.push_back(rest[turn.size()]);
    context = after(context, Tokens(result).subspan(new_start));
    rest = rest.subspan(turn.size() + 1);
  }
  prompt = std::move(result);
}

bool Replay::foresee(std::vector<Token>& next, Tokens prompt, int64_t replied,
                     const ParserMaker& make_parser) {
  // As many turns as `prompt` has, and one more.
  size_t start = 0;
  for (size_t length = 0; (length = turn_length(prompt)) < prompt.size();) {
    prompt = prompt.subspan(length + 1);
    start += turn_length(Tokens(next).subspan(start)) + 1;
    if (start >= next.size()) return false;
  }
  const size_t length = turn_length(Tokens(next).subspan(start));
  if (start + length == next.size()) return false;
  next.resize(start + length + 1);

  Tokens before = Tokens(next).first(start);
  const cache::Digest context = skip_turns(before);
  const Tokens turn = Tokens(next).subspan(start, length);
  const size_t opening = std::ranges::mismatch(turn, prompt).in1 - turn.begin();
  const std::lock_guard lock(mutex_);
  if (const auto passed = passed_.find(context);
      passed != passed_.end() && passed->second >= replied) {
    return false;
  }
  add(context, turn.first(opening), turn.subspan(opening), make_parser);
  return true;
}

}  // namespace synod
