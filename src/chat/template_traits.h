// What a template does with the less common parts of a conversation, found by rendering samples.
#pragma once

#include <string>

#include "chat/chat_template.h"

namespace synod {

struct TemplateTraits {
  explicit TemplateTraits(const ChatTemplate& chat_template);

  bool has_think_tags = false;
  bool reads_reasoning = false;  // from a message's own field

  // Whether it prints these, in their place.
  bool keeps_first_system = false;
  bool keeps_later_system = false;
  bool keeps_other_roles = false;
  bool keeps_calls = false;  // and their results

  bool takes_text_arguments = false;     // that are no JSON object
  bool keeps_argument_spelling = false;  // prints such text as it is

  // What it puts between a message's text parts; a line end if it takes only strings.
  std::string between_parts;
  std::string between_result_parts;
};

}  // namespace synod
