// The flags of llama-server and ik_llama.cpp that are not options of Synod, and what becomes of
// each, so that their command lines, variables and presets can be used as they are.
#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace synod {

enum class Verdict {
  not_needed,
  lacking,  // ignored with a warning
  refused,  // an error: without it the server would be unsafe, or give other replies
};

struct PeerFlag {
  Verdict verdict = Verdict::not_needed;
  std::string_view feature;  // what this release lacks
  std::string_view advice;   // for one that is refused; may be empty
  std::vector<std::string_view> flags;
  std::string_view variable;  // if it is not a flag in capitals after LLAMA_ARG_
  int values = 0;
  bool optional_value = false;  // on, off or auto may follow
  std::string_view neutral;     // a value that asks for nothing

  // Whether Synod does what `text` asks for anyway. A switch's text is "true" or "false".
  bool is_neutral(std::string_view text) const;
};

std::span<const PeerFlag> peer_flags();

// Null if there is none.
const PeerFlag* find_peer_flag(std::string_view flag);
const PeerFlag* find_peer_variable(std::string_view name);

}  // namespace synod
