// Collects a parser's events, and leaves out the white space that is only layout.
#pragma once

#include <string>
#include <string_view>
#include <utility>

#include "chat/events.h"

namespace synod {

class EventWriter {
 public:
  using Kind = ReplyEvent::Kind;

  // `layout` has the characters that the template puts between markers and prose. All others are
  // kept, so that a reply that is sent back matches the tokens in the cache.
  explicit EventWriter(std::string_view layout) : layout_(layout) {}

  // Reasoning or text. White space waits until it is known to be neither layout nor all there is.
  void prose(Kind kind, std::string_view text);
  // A marker ends the prose before it.
  void marker();
  // The reply ends, with no marker.
  void end_prose();
  // The prompt holds the start of this prose, so its first white space is no layout.
  void continue_prose() { has_words_ = true, after_marker_ = false; }

  void add(Kind kind, std::string_view text);
  ReplyEvents take() { return std::exchange(events_, {}); }

  bool after_marker() const { return after_marker_; }

 private:
  std::string_view layout_;
  ReplyEvents events_;
  Kind kind_ = Kind::text;  // of the prose
  std::string space_;
  bool after_marker_ = false;  // with nothing but white space since
  bool has_words_ = false;
  bool had_text_ = false;
};

}  // namespace synod
