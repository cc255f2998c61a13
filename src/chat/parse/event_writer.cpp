#include "chat/parse/event_writer.h"

#include "chat/parse/reply_input.h"

namespace synod {

void EventWriter::prose(Kind kind, std::string_view text) {
  kind_ = kind;
  const size_t words_end = text.find_last_not_of(kSpace) + 1;
  if (words_end > 0) {
    space_ += text.substr(0, words_end);
    // Text on both sides of a call is joined by most APIs, and must not run together.
    if (after_marker_ && !had_text_) space_.erase(0, space_.find_first_not_of(layout_));
    add(kind, std::exchange(space_, {}));
    continue_prose();
    had_text_ = kind == Kind::text;
  }
  space_ += text.substr(words_end);
}

void EventWriter::marker() {
  if (has_words_) add(kind_, space_.substr(0, space_.find_last_not_of(layout_) + 1));
  space_.clear();
  after_marker_ = true;
  has_words_ = false;
}

void EventWriter::end_prose() {
  if (!after_marker_) add(kind_, std::exchange(space_, {}));
}

void EventWriter::add(Kind kind, std::string_view text) {
  const bool is_piece = kind != Kind::call_start && kind != Kind::call_end;
  if (is_piece && text.empty()) return;
  if (is_piece && !events_.empty() && events_.back().kind == kind) {
    events_.back().text += text;
  } else {
    events_.push_back({kind, std::string(text)});
  }
}

}  // namespace synod
