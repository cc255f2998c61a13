// Arguments that the model writes as one element each. It only resembles XML: nothing is escaped.
#include <optional>

#include "chat/parse/arguments_reader.h"
#include "chat/tagged_value.h"

namespace synod {
namespace {

class TaggedReader : public ArgumentsReader {
 public:
  TaggedReader(const CallMarkers& markers, SharedJson tool)
      : markers_(markers), schema_(std::move(tool)) {
    if (markers.value_on_own_lines) line_and_close_.append("\n").append(markers.parameter_close);
  }

  Result read(ReplyInput& input, std::string& json) override {
    while (state_ != State::done && state_ != State::damaged) {
      if (!step(input, json)) return Result::needs_more;
    }
    return state_ == State::done ? Result::done : Result::damaged;
  }

 private:
  enum class State { element, name, after_name, value, after_value, done, damaged };

  // Each returns false if it needs more input.
  bool step(ReplyInput& input, std::string& json) {
    switch (state_) {
      case State::element:
        return read_element(input, json);
      case State::name:
        return read_name(input);
      case State::after_name:
        return read_after_name(input, json);
      case State::value:
        return read_value(input, json);
      default:
        return read_after_value(input, json);
    }
  }

  bool read_element(ReplyInput& input, std::string& json) {
    input.take_space();
    const ReplyInput::Markers markers = {markers_.parameter_open, markers_.call_close};
    if (input.undecided(markers)) return false;
    const std::string_view marker = input.take(input.next(markers).size());
    if (marker.empty()) {
      state_ = State::damaged;
      return true;
    }
    state_ = marker == markers_.call_close ? State::done : State::name;
    if (!value_) json += '{';
    if (value_ && state_ == State::name) json += ", ";
    held_.clear();
    return true;
  }

  bool read_name(ReplyInput& input) {
    const auto [text, marker] = input.take_until({">"});
    held_ += text;
    if (marker.empty()) return false;
    input.take(1);
    state_ = State::after_name;
    return true;
  }

  // A name may hold '>' itself. Then its quote is still open, or its line goes on.
  bool read_after_name(ReplyInput& input, std::string& json) {
    const bool own_lines = markers_.value_on_own_lines;
    if (own_lines && input.undecided({"\n"})) return false;
    const bool quote_open = held_.starts_with('"') && !(held_.size() > 1 && held_.ends_with('"'));
    const bool line_ends = own_lines && input.rest().starts_with('\n');
    if (own_lines ? !line_ends && !is_declared(held_) : quote_open) {
      held_ += '>';
      state_ = State::name;
      return true;
    }
    if (line_ends) input.take(1);
    const std::string name = own_lines ? held_ : unquoted_name(held_);
    json += '"';
    append_escaped(json, name);
    json += "\": ";
    value_.emplace(schema_, name);
    state_ = State::value;
    return true;
  }

  bool is_declared(const std::string& name) const {
    constexpr size_t kLongestName = 256;  // keeps the time linear in a line full of '>'
    return name.size() <= kLongestName && schema_.declares(name);
  }

  bool read_value(ReplyInput& input, std::string& json) {
    const auto [text, marker] = input.take_until({line_and_close_, markers_.parameter_close});
    value_->push(text, json);
    if (marker.empty()) return false;
    held_ = input.take(marker.size());
    state_ = State::after_value;
    return true;
  }

  // A closing tag ends the value only if the next element follows. Within a JSON string, which
  // cannot hold a line end, it also needs one of those.
  bool read_after_value(ReplyInput& input, std::string& json) {
    held_ += input.take_space();
    const ReplyInput::Markers markers = {markers_.parameter_open, markers_.call_close};
    if (input.undecided(markers)) return false;
    if (!input.next(markers).empty() && (!value_->in_json_string() || contains(held_, "\n"))) {
      value_->finish(json);
      state_ = State::element;
      return true;
    }
    // The line end before the real closing tag is layout, and may be the last thing held.
    if (markers_.value_on_own_lines && held_.ends_with('\n')) {
      if (input.undecided({markers_.parameter_close})) return false;
      if (!input.next({markers_.parameter_close}).empty()) {
        held_.pop_back();
        value_->push(held_, json);
        held_.assign("\n").append(input.take(markers_.parameter_close.size()));
        return true;
      }
    }
    value_->push(held_, json);
    state_ = State::value;
    return true;
  }

  const CallMarkers& markers_;
  CallSchema schema_;
  std::string line_and_close_;
  State state_ = State::element;
  std::string held_;  // a name, or a closing tag and the white space after it
  std::optional<TaggedValue> value_;
};

}  // namespace

std::unique_ptr<ArgumentsReader> read_tagged_arguments(const CallMarkers& markers,
                                                       SharedJson tool) {
  return std::make_unique<TaggedReader>(markers, std::move(tool));
}

}  // namespace synod
