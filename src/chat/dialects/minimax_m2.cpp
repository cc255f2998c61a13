// MiniMax-M2 and its successors. The prompt always opens the reasoning. Calls have no ids:
//
//   <minimax:tool_call>
//   <invoke name="find_order">
//   <parameter name="id">42</parameter>
//   </invoke>
//   </minimax:tool_call>
#include "chat/dialect.h"

namespace synod {

Dialect minimax_m2_dialect() {
  return {.name = "minimax-m2",
          .fits = [](std::string_view text) { return contains(text, "<minimax:tool_call>"); },
          .syntax = {.reasoning_open = "<think>\n",
                     .reasoning_close = "\n</think>\n\n",
                     .section_open = "<minimax:tool_call>\n",
                     .call_open = "<invoke name=\"",
                     .header = [](std::string_view name,
                                  int64_t) { return std::string(name) + "\">\n"; },
                     .tagged = TaggedArguments{"<parameter name=\"", "\">", "</parameter>\n"},
                     .call_close = "</invoke>\n",
                     .section_close = "</minimax:tool_call>"},
          .markers = {.section_open = "<minimax:tool_call>",
                      .call_open = "<invoke name=",
                      .header_close = ">",
                      .tool_name = unquoted_name,
                      .parameter_open = "<parameter name=",
                      .parameter_close = "</parameter>",
                      .call_close = "</invoke>",
                      .section_close = "</minimax:tool_call>"},
          .results_in_call_order = true};
}

}  // namespace synod
