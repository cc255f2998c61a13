#pragma once

#include <functional>
#include <memory>
#include <string>
#include <string_view>

#include "text/tokenizer.h"

struct pcre2_real_code_8;

namespace synod {

// A compiled regular expression. Copies are cheap, and threads may share one.
class Pattern {
 public:
  // From Oniguruma's syntax, which tokenizer.json uses. Throws an Error for a pattern that is
  // malformed or that PCRE2 would read differently.
  explicit Pattern(std::string_view source);
  // Matches exactly this text.
  static Pattern exactly(std::string_view text);

  // Calls `found` with each match in turn, which may be empty. `text` is valid UTF-8.
  void find_all(std::string_view text, const std::function<void(TextRange)>& found) const;

 private:
  std::shared_ptr<pcre2_real_code_8> code_;
  bool has_properties_ = false;  // whether matches depend on Unicode's tables
};

}  // namespace synod
