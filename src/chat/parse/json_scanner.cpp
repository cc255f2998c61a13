#include "chat/parse/json_scanner.h"

#include <fmt/core.h>

#include <cctype>

#include "base/json.h"
#include "chat/parse/reply_input.h"

namespace synod {
namespace {

constexpr std::string_view kReplacementEscape = "\\ufffd";
// Leaves room for the levels that an API puts around arguments.
constexpr size_t kMaxDepth = kMaxJsonDepth - 16;

bool is_one_of(char byte, std::string_view set) { return set.find(byte) != std::string_view::npos; }
bool is_control(char byte) { return static_cast<unsigned char>(byte) < 0x20; }

}  // namespace

void append_escaped(std::string& out, std::string_view text) {
  constexpr std::string_view kNamed = "\"\\\n\r\t";
  for (const char byte : text) {
    if (const size_t named = kNamed.find(byte); named != std::string_view::npos) {
      out += {'\\', "\"\\nrt"[named]};
    } else if (is_control(byte)) {
      out += fmt::format("\\u{:04x}", static_cast<unsigned char>(byte));
    } else {
      out += byte;
    }
  }
}

bool JsonScanner::push(char byte, std::string& out) {
  if (state_ == State::escape) return push_escape(byte, out);
  if (state_ == State::string) {
    push_string(byte, out);
    return true;
  }
  if (state_ == State::word) {
    if (byte != word_.front()) return false;
    word_.remove_prefix(1);
    if (word_.empty()) state_ = State::after_value;
  } else if (!(state_ >= State::minus ? push_number(byte) : push_structure(byte))) {
    return false;
  }
  out += byte;
  return true;
}

bool JsonScanner::whole() const {
  return closers_.empty() && (state_ == State::after_value || number_may_end());
}

bool JsonScanner::push_structure(char byte) {
  if (is_space(byte)) return true;
  const bool may_close =
      state_ == State::first_item || state_ == State::first_key || state_ == State::after_value;
  if (may_close && closers_.ends_with(byte)) {
    closers_.pop_back();
    state_ = State::after_value;
    return true;
  }
  switch (state_) {
    case State::first_key:
    case State::key:
      state_ = State::string;
      in_key_ = true;
      return byte == '"';
    case State::colon:
      state_ = State::value;
      return byte == ':';
    case State::after_value:
      state_ = closers_.ends_with('}') ? State::key : State::value;
      return byte == ',' && !closers_.empty();
    default:
      return start_value(byte);
  }
}

bool JsonScanner::start_value(char byte) {
  if (byte == '{' || byte == '[') {
    closers_ += byte == '{' ? '}' : ']';
    state_ = byte == '{' ? State::first_key : State::first_item;
    return closers_.size() <= kMaxDepth;
  }
  if (byte == '"') {
    state_ = State::string;
    in_key_ = false;
    return true;
  }
  for (const std::string_view word : {"true", "false", "null"}) {
    if (byte != word.front()) continue;
    state_ = State::word;
    word_ = word.substr(1);
    return true;
  }
  state_ = State::minus;
  return byte == '-' || push_number(byte);
}

bool JsonScanner::number_may_end() const {
  return state_ == State::zero || state_ == State::digit || state_ == State::fraction ||
         state_ == State::exponent;
}

bool JsonScanner::push_number(char byte) {
  const bool in_integer = state_ == State::zero || state_ == State::digit;
  if (byte >= '0' && byte <= '9') {
    if (state_ == State::zero) return false;
    if (state_ == State::minus) state_ = byte == '0' ? State::zero : State::digit;
    if (state_ == State::point) state_ = State::fraction;
    if (state_ == State::e || state_ == State::exponent_sign) state_ = State::exponent;
  } else if (byte == '.' && in_integer) {
    state_ = State::point;
  } else if (is_one_of(byte, "eE") && (in_integer || state_ == State::fraction)) {
    state_ = State::e;
  } else if (is_one_of(byte, "+-") && state_ == State::e) {
    state_ = State::exponent_sign;
  } else {
    if (!number_may_end()) return false;
    state_ = State::after_value;
    return push_structure(byte);
  }
  return true;
}

void JsonScanner::push_string(char byte, std::string& out) {
  if (byte == '\\') {
    state_ = State::escape;
    escape_ = byte;
    return;
  }
  drop_high_surrogate(out);
  if (byte == '"') state_ = in_key_ ? State::colon : State::after_value;
  if (is_control(byte)) {
    had_raw_control_ = true;
    append_escaped(out, {&byte, 1});
  } else {
    out += byte;
  }
}

bool JsonScanner::push_escape(char byte, std::string& out) {
  escape_ += byte;
  const bool fits = escape_.size() == 2 ? is_one_of(byte, "\"\\/bfnrtu")
                                        : std::isxdigit(static_cast<unsigned char>(byte)) != 0;
  const bool numeric = escape_[1] == 'u';
  if (!fits || (numeric && escape_.size() < 6)) return fits;

  state_ = State::string;
  const int code = numeric ? std::stoi(escape_.substr(2), nullptr, 16) : 0;
  if (code >= 0xDC00 && code < 0xE000) {
    out += high_surrogate_.empty() ? std::string(kReplacementEscape) : high_surrogate_ + escape_;
    high_surrogate_.clear();
    return true;
  }
  drop_high_surrogate(out);
  (code >= 0xD800 && code < 0xDC00 ? high_surrogate_ : out) += escape_;
  return true;
}

void JsonScanner::drop_high_surrogate(std::string& out) {
  if (!high_surrogate_.empty()) out += kReplacementEscape;
  high_surrogate_.clear();
}

}  // namespace synod
