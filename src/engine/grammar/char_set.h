#pragma once

#include <compare>
#include <initializer_list>
#include <string_view>
#include <vector>

namespace synod::grammar {

// A set of Unicode code points.
class CharSet {
 public:
  struct Range {
    char32_t first = 0;
    char32_t last = 0;
    auto operator<=>(const Range&) const = default;  // NOLINT(modernize-use-nullptr)
  };

  CharSet() = default;
  CharSet(std::initializer_list<Range> ranges);
  static CharSet of(char32_t code) { return {{code, code}}; }
  static CharSet of(std::string_view ascii);
  // All that UTF-8 can hold, which leaves out the surrogates.
  static const CharSet& all();
  static const CharSet& beyond_ascii();
  // ECMAScript's \s.
  static const CharSet& white_space();

  CharSet operator|(const CharSet& other) const;
  CharSet operator&(const CharSet& other) const;
  CharSet operator-(const CharSet& other) const;
  auto operator<=>(const CharSet&) const = default;  // NOLINT(modernize-use-nullptr)

  bool empty() const { return ranges_.empty(); }
  bool contains(char32_t code) const;
  bool covers(const CharSet& other) const { return (other - *this).empty(); }
  const std::vector<Range>& ranges() const { return ranges_; }

 private:
  void normalize();

  std::vector<Range> ranges_;  // sorted, with gaps between them
};

}  // namespace synod::grammar
