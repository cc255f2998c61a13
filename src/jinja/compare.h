// Equality, order and membership, by Python's rules.
#pragma once

#include <compare>
#include <vector>

#include "jinja/value.h"

namespace synod::jinja {

bool equal(const Value& left, const Value& right);
// Throws an Error for types that have no order between them.
std::partial_ordering order(const Value& left, const Value& right);
bool contains(const Value& container, const Value& item);

bool is_hashable(const Value& value);
size_t hash(const Value& value);  // the same for equal values

// The positions of `keys` in sorted order. Equal keys keep their order.
std::vector<size_t> sorted_positions(const List& keys, bool descending = false);

}  // namespace synod::jinja
