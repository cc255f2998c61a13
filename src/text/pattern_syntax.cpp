#include "text/pattern_syntax.h"

#include <algorithm>
#include <cctype>

#include "base/error.h"

namespace synod {
namespace {

class Translator {
 public:
  explicit Translator(std::string_view pattern) : pattern_(pattern), rest_(pattern) {}

  std::string translate() {
    std::string result;
    while (!rest_.empty()) {
      if (skip("\\")) {
        result += escape();
      } else if (skip("[")) {
        result += character_class();
      } else if (skip("(")) {
        result += group_opening();
      } else if (rest_.starts_with("{,") || rest_.starts_with("}+")) {
        refuse(rest_.substr(0, 2));  // to PCRE2, plain text and a possessive count
      } else {
        result += take(1);
      }
    }
    return result;
  }

 private:
  [[noreturn]] void refuse(std::string_view construct) const {
    throw Error("the pattern '{}' uses '{}', which is not supported.", pattern_, construct);
  }

  bool skip(std::string_view prefix) {
    if (!rest_.starts_with(prefix)) return false;
    rest_.remove_prefix(prefix.size());
    return true;
  }

  std::string take(size_t count) {
    if (count > rest_.size()) throw Error("the pattern '{}' ends too early.", pattern_);
    const std::string_view taken = rest_.substr(0, count);
    rest_.remove_prefix(count);
    return std::string(taken);
  }

  // What follows "(".
  std::string group_opening() {
    for (const char* kind : {"?:", "?i:", "?=", "?!", "?<=", "?<!", "?>"}) {
      if (skip(kind)) return std::string("(") + kind;
    }
    if (rest_.starts_with('?') || rest_.starts_with('*')) refuse("(" + take(2));
    return "(?:";
  }

  // What follows a backslash.
  std::string escape() {
    const char letter = take(1)[0];
    switch (letter) {
      case 's':  // PCRE2's own \s takes in U+180E
        return R"(\p{White_Space})";
      case 'S':
        return R"(\P{White_Space})";
      case 'v':
        return R"(\x0B)";
      case 'u':
        return "\\x{" + take(4) + "}";
      case 'x':
        return "\\x" + take(rest_.starts_with('{') ? through_brace() : 0);
      case 'p':
      case 'P':
        return std::string{'\\', letter} + property();
      default:
        break;
    }
    std::string same{'\\', letter};
    if (std::isalnum(static_cast<unsigned char>(letter)) &&
        std::string_view("dDfnrtAzZ").find(letter) == std::string_view::npos) {
      refuse(same);
    }
    return same;
  }

  size_t through_brace() const { return std::min(rest_.find('}'), rest_.size()) + 1; }

  // "{L}" or "{Han}". To PCRE2, a script's bare name takes in the punctuation that it shares too.
  std::string property() {
    if (!rest_.starts_with('{')) refuse("\\p" + take(1));
    std::string name = take(through_brace());
    const bool category =
        name.size() <= 4 && std::string_view("CLMNPSZ").find(name[1]) != std::string_view::npos;
    const bool binary = name == "{Alphabetic}" || name == "{White_Space}";
    return category || binary ? name : name.insert(1, "sc=");
  }

  // What follows "[". PCRE2 has no nested classes, and takes && for two ampersands.
  std::string character_class() {
    std::string members = class_members();
    if (skip("]")) return members;
    if (members.starts_with("[^") || !skip("&&[")) refuse(rest_.starts_with('[') ? "[[" : "&&");
    const std::string condition = class_members();
    if (!skip("]]")) refuse("&&");
    return "(?:(?=" + condition + ")" + members + ")";
  }

  // As a class, the members up to the next bracket or &&.
  std::string class_members() {
    std::string result = skip("^") ? "[^" : "[";
    if (skip("]")) result += "\\]";
    while (!rest_.starts_with(']') && !rest_.starts_with('[') && !rest_.starts_with("&&")) {
      result += skip("\\") ? escape() : take(1);
    }
    return result + "]";
  }

  std::string_view pattern_;
  std::string_view rest_;
};

}  // namespace

std::string to_pcre2_syntax(std::string_view pattern) { return Translator(pattern).translate(); }

}  // namespace synod
