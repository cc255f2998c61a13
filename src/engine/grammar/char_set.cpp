#include "engine/grammar/char_set.h"

#include <algorithm>

namespace synod::grammar {

CharSet::CharSet(std::initializer_list<Range> ranges) : ranges_(ranges) { normalize(); }

CharSet CharSet::of(std::string_view ascii) {
  CharSet set;
  for (const unsigned char code : ascii) set.ranges_.push_back({code, code});
  set.normalize();
  return set;
}

const CharSet& CharSet::all() {
  static const CharSet set{{0, 0xD7FF}, {0xE000, 0x10FFFF}};
  return set;
}

const CharSet& CharSet::beyond_ascii() {
  static const CharSet set = all() - CharSet{{0, 0x7F}};
  return set;
}

const CharSet& CharSet::white_space() {
  static const CharSet set{{'\t', '\r'},     {' ', ' '},       {0xA0, 0xA0},     {0x1680, 0x1680},
                           {0x2000, 0x200A}, {0x2028, 0x2029}, {0x202F, 0x202F}, {0x205F, 0x205F},
                           {0x3000, 0x3000}, {0xFEFF, 0xFEFF}};
  return set;
}

CharSet CharSet::operator|(const CharSet& other) const {
  CharSet set = *this;
  set.ranges_.insert(set.ranges_.end(), other.ranges_.begin(), other.ranges_.end());
  set.normalize();
  return set;
}

CharSet CharSet::operator&(const CharSet& other) const { return *this - (*this - other); }

CharSet CharSet::operator-(const CharSet& other) const {
  CharSet set;
  for (Range rest : ranges_) {
    for (const Range& hole : other.ranges_) {
      if (hole.last < rest.first) continue;
      if (hole.first > rest.last) break;
      if (hole.first > rest.first) set.ranges_.push_back({rest.first, hole.first - 1});
      rest.first = hole.last + 1;
    }
    if (rest.first <= rest.last) set.ranges_.push_back(rest);
  }
  return set;
}

bool CharSet::contains(char32_t code) const {
  const auto range = std::partition_point(ranges_.begin(), ranges_.end(),
                                          [&](const Range& r) { return r.last < code; });
  return range != ranges_.end() && range->first <= code;
}

void CharSet::normalize() {
  std::sort(ranges_.begin(), ranges_.end());
  size_t kept = 0;
  for (const Range range : ranges_) {
    if (kept > 0 && range.first <= ranges_[kept - 1].last + 1) {
      ranges_[kept - 1].last = std::max(ranges_[kept - 1].last, range.last);
    } else {
      ranges_[kept++] = range;
    }
  }
  ranges_.resize(kept);
}

}  // namespace synod::grammar
