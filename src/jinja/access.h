// Looking inside a value: members, items, slices and iteration.
#pragma once

#include "jinja/object.h"
#include "jinja/value.h"

namespace synod::jinja {

// `value.name`: an attribute such as a method, or failing that an item.
Value get_attribute(const Value& value, const Value& name);
// `value[key]`: an item, or failing that an attribute.
Value get_item(const Value& value, const Value& key);
// An attribute, and never an item.
Value get_attribute_only(const Value& value, const Value& name);

// `value[start:stop:step]`; a bound that was left out is none.
Value get_slice(const Value& value, const Value& start, const Value& stop, const Value& step);

bool is_iterable(const Value& value);
// What a `for` loop visits, as a value of Kind::list.
Value iterate(const Value& value);
size_t length(const Value& value);

// A dict's (key, value) tuples.
List pairs_of(const Dict& dict);

}  // namespace synod::jinja
