// JSON read and written a piece at a time.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace synod {

// Appends UTF-8 `text` as the inside of a JSON string.
void append_escaped(std::string& out, std::string_view text);

// Checks one JSON value, and copies it as it is written. Two things that other programs' parsers
// refuse are mended: a raw control character in a string is escaped, and half a surrogate pair
// becomes U+FFFD.
class JsonScanner {
 public:
  // False if no JSON goes on with this byte; nothing may be pushed after that. An escape reaches
  // `out` only when it is whole.
  bool push(char byte, std::string& out);

  bool whole() const;
  bool in_string() const { return state_ == State::string || state_ == State::escape; }
  bool had_raw_control() const { return had_raw_control_; }

 private:
  enum class State : uint8_t {
    value,
    first_item,
    first_key,
    key,
    colon,
    after_value,
    string,
    escape,
    word,
    // In a number, named by what was last read.
    minus,
    zero,
    digit,
    point,
    fraction,
    e,
    exponent_sign,
    exponent,
  };

  bool push_structure(char byte);
  bool start_value(char byte);
  bool push_number(char byte);
  bool number_may_end() const;
  void push_string(char byte, std::string& out);
  bool push_escape(char byte, std::string& out);
  void drop_high_surrogate(std::string& out);

  State state_ = State::value;
  std::string closers_;    // of the open arrays and objects
  std::string_view word_;  // the rest of true, false or null
  std::string escape_;
  std::string high_surrogate_;  // an escape that waits for its other half
  bool in_key_ = false;
  bool had_raw_control_ = false;
};

}  // namespace synod
