// Generated text to events, as it arrives.
#pragma once

#include <string_view>

#include "chat/events.h"

namespace synod {

// Reads one reply, in time linear in its length, and never throws over what a model wrote. However
// the text is cut into pieces, the events join to the same reply. The line ends that the template
// puts around reasoning and calls are dropped, and so is text that is only white space.
class ReplyParser {
 public:
  virtual ~ReplyParser() = default;

  // Takes any bytes, with special tokens spelled out and without the token that ends the turn.
  // Holds back only what may yet become a marker, layout or a whole character.
  virtual ReplyEvents feed(std::string_view text) = 0;

  // The last call. `truncated` says that a limit or a stop string ended the reply, not the model.
  virtual ReplyEvents finish(bool truncated) = 0;
};

}  // namespace synod
