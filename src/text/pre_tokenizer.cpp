#include "text/pre_tokenizer.h"

#include "text/spelling.h"

namespace synod {
namespace {

// Makes words from a text's matches and gaps, given from left to right.
class WordBuilder {
 public:
  WordBuilder(std::string_view text, bool first, SplitBehavior behavior, const WordSink& sink)
      : text_(text), first_(first), behavior_(behavior), sink_(sink) {}

  size_t position() const { return word_.end; }

  // Takes the text from `position()` up to `end`.
  void add(size_t end, bool match) {
    if (!joins_word(match)) flush();
    word_.end = end;
    after_match_ = match;
  }

  void flush() {
    const bool removed = after_match_ && behavior_ == SplitBehavior::removed;
    if (word_.begin < word_.end && !removed) {
      sink_(text_.substr(word_.begin, word_.end - word_.begin), first_ && word_.begin == 0);
    }
    word_.begin = word_.end;
  }

 private:
  bool joins_word(bool match) const {
    switch (behavior_) {
      case SplitBehavior::merged_with_previous:
        return match && !after_match_;
      case SplitBehavior::merged_with_next:
        return !match && after_match_;
      case SplitBehavior::contiguous:
        return match == after_match_;
      default:
        return false;
    }
  }

  std::string_view text_;
  bool first_;
  SplitBehavior behavior_;
  const WordSink& sink_;
  TextRange word_;
  bool after_match_ = false;
};

}  // namespace

PreTokenizer split_on(Pattern pattern, SplitBehavior behavior, bool invert) {
  return [pattern = std::move(pattern), behavior, invert](std::string_view text, bool first,
                                                          const WordSink& sink) {
    WordBuilder words(text, first, behavior, sink);
    pattern.find_all(text, [&words, invert](TextRange match) {
      if (words.position() < match.begin) words.add(match.begin, invert);
      words.add(match.end, !invert);
    });
    if (words.position() < text.size()) words.add(text.size(), invert);
    words.flush();
  };
}

PreTokenizer ensure_prefix(std::string prefix, bool first_only) {
  return [prefix = std::move(prefix), first_only](std::string_view text, bool first,
                                                  const WordSink& sink) {
    if (text.starts_with(prefix) || (first_only && !first)) {
      sink(text, first);
    } else {
      sink(prefix + std::string(text), first);
    }
  };
}

PreTokenizer mark_spaces(std::string mark) {
  return [mark = std::move(mark)](std::string_view text, bool first, const WordSink& sink) {
    sink(replace_all(text, " ", mark), first);
  };
}

}  // namespace synod
