#pragma once

namespace synod::cpu {

// Calls body.template operator()<size>(first), for a size from 1 to kMost known only at run time.
template <int kMost, class Body>
void with_size(int size, int first, const Body& body) {
  if (size == kMost) return body.template operator()<kMost>(first);
  if constexpr (kMost > 1) with_size<kMost - 1>(size, first, body);
}

// Covers [0, count) with the fewest parts of at most kMost, all of nearly one size: a last part of
// one row would keep too few sums in flight to fill the processor.
template <int kMost, class Body>
void in_even_parts(int count, const Body& body) {
  const int parts = (count + kMost - 1) / kMost;
  const int larger = count % parts;
  const int smaller_size = count / parts;
  for (int part = 0, first = 0; part < parts; ++part) {
    const int size = smaller_size + (part < larger ? 1 : 0);
    with_size<kMost>(size, first, body);
    first += size;
  }
}

}  // namespace synod::cpu
