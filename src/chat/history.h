// Messages as clients send them, to messages that a template prints whole and in order. A client
// sends its history again with every turn, so nothing in it is refused.
#pragma once

#include <string>
#include <vector>

#include "chat/dialect.h"
#include "chat/template_traits.h"

namespace synod {

// A message whose content is a string or nothing.
struct Turn {
  Message message;
  size_t source = 0;             // its index among the client's messages
  bool still_reasoning = false;  // it has reasoning, and nothing that ends it

  std::string_view text() const;
};

// Each message by itself: its role, content, reasoning and arguments.
std::vector<Turn> read_turns(std::vector<Message> messages, const TemplateTraits& traits,
                             const Dialect& dialect);

// Puts each result after its call, with the same id. What the template has no place for becomes a
// note where it stood, so that the prompt before it stays the same.
std::vector<Turn> arrange_turns(std::vector<Turn> turns, const TemplateTraits& traits,
                                const Dialect& dialect);

}  // namespace synod
