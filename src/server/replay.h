// Clients send a reply back with the next request, but seldom as it was generated: they trim it,
// serialise its arguments again, and its text may tokenize in another way. Here a turn that still
// means the same gets back the tokens that the cache holds.
//
// It works on the rendered prompt, cut at the tokens that end a turn, and reads both versions with
// the dialect's parser. So it serves every API and template, and what a template leaves out of a
// past turn stays out.
#pragma once

#include <map>
#include <mutex>
#include <span>
#include <string>
#include <vector>

#include "cache/turn_store.h"
#include "chat/chat_format.h"
#include "engine/media_span.h"

namespace synod {

using ParserMaker = decltype(PreparedChat::make_parser);

// A reply as its client gets it.
struct SaidTurn {
  struct Call {
    std::string name;
    std::string arguments;
    bool whole = false;
  };

  SaidTurn(std::string_view generated, const ParserMaker& make_parser);

  // But for white space around the reasoning and the text, and the spelling of JSON.
  bool means(const SaidTurn& other) const;

  std::string reasoning;
  std::string text;
  std::vector<Call> calls;
};

std::string bytes_of_tokens(const Tokenizer& tokenizer, std::span<const Token> tokens);

// Safe to share between threads.
class Replay {
 public:
  // The tokenizer must outlive it. `folder` is the disk cache's, or empty.
  Replay(const Tokenizer& tokenizer, int64_t vocabulary, const std::string& folder)
      : tokenizer_(tokenizer), vocabulary_(vocabulary), turns_(folder) {}

  // Returns a time, for `foresee`.
  int64_t remember(std::span<const Token> prompt, std::span<const Token> reply,
                   const ParserMaker& make_parser);

  // Puts remembered turns into a request's prompt, and moves the spans after them.
  void restore(std::vector<Token>& prompt, std::span<MediaSpan> media,
               const ParserMaker& make_parser, bool is_request = true);

  // `next` is a guess at the prompt that will follow the reply to `prompt`. Cuts it after that
  // reply's turn, and remembers the turn as it stands there. False if a request has come that far
  // since the time `replied`.
  bool foresee(std::vector<Token>& next, std::span<const Token> prompt, int64_t replied,
               const ParserMaker& make_parser);

 private:
  using Tokens = std::span<const Token>;

  // The length of the first turn, without the token that ends it.
  size_t turn_length(Tokens tokens) const;
  // Drops the whole turns from `tokens`, and returns their digest.
  cache::Digest skip_turns(Tokens& tokens) const;
  bool fits(const cache::Turn& known, Tokens turn, const ParserMaker& make_parser) const;
  void add(const cache::Digest& context, Tokens opening, Tokens reply,
           const ParserMaker& make_parser);

  const Tokenizer& tokenizer_;
  const int64_t vocabulary_;
  cache::TurnStore turns_;

  std::mutex mutex_;
  int64_t clock_ = 0;
  std::map<cache::Digest, int64_t> passed_;  // when a request last had a whole turn after each
};

}  // namespace synod
