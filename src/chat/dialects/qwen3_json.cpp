// Qwen3, and the Qwen2.5 and Hermes models before it:
//
//   <tool_call>
//   {"name": "find_order", "arguments": {"id": 42}}
//   </tool_call>
#include "chat/dialect.h"
#include "chat/parse/json_scanner.h"
#include "chat/parse/reply_input.h"

namespace synod {
namespace {

// The template may have the key inside a string of its own, with the quotes escaped.
bool fits(std::string_view text) {
  return contains(text, "<tool_call>") &&
         (contains(text, R"("arguments":)") || contains(text, R"(\"arguments\":)"));
}

std::string header(std::string_view name, int64_t) {
  std::string text = R"({"name": ")";
  append_escaped(text, name);
  return text + R"(", "arguments": )";
}

// From: "name": "find_order",
std::string tool_name(std::string_view header, const ToolsByName& tools) {
  const size_t colon = header.find(':');
  if (colon == std::string_view::npos || trimmed(header.substr(0, colon)) != R"("name")") return {};
  const std::string spelled = unquoted_name(trimmed(header.substr(colon + 1), " \t\r\n,"));
  for (const auto& [name, tool] : tools) {
    std::string escaped;
    append_escaped(escaped, name);
    if (escaped == spelled) return name;
  }
  return contains(spelled, "\"") ? "" : spelled;
}

}  // namespace

Dialect qwen3_json_dialect() {
  return {.name = "qwen3-json",
          .fits = fits,
          .syntax = {.reasoning_open = "<think>\n",
                     .reasoning_close = "\n</think>\n\n",
                     .call_open = "<tool_call>\n",
                     .header = header,
                     .call_close = "}\n</tool_call>",
                     .separator = "\n"},
          .markers = {.section_open = "<tool_call>",
                      .call_open = "{",
                      .header_close = R"("arguments":)",
                      .tool_name = tool_name,
                      .call_close = "}",
                      .section_close = "</tool_call>"},
          .results_in_call_order = true};
}

}  // namespace synod
