// The methods of Python's list, tuple and dict that leave them unchanged.
#include <algorithm>

#include "base/error.h"
#include "jinja/access.h"
#include "jinja/builtin.h"
#include "jinja/compare.h"
#include "jinja/print.h"

namespace synod::jinja {
namespace {

Value copy(const Value& self, const Arguments&) { return self; }

Value count(const Value& self, const Arguments& args) {
  spend(self.list().size());
  const auto matches = [&](const Value& item) { return equal(item, args[0]); };
  return int64_t{std::ranges::count_if(self.list(), matches)};
}

Value index_of(const Value& self, const Arguments& args) {
  const int64_t size = std::ssize(self.list());
  const auto resolve = [&](int64_t at) {
    return std::clamp<int64_t>(at < 0 ? at + size : at, 0, size);
  };
  const int64_t end = resolve(args.index_or(2, size));
  for (int64_t at = resolve(args.index_or(1, 0)); at < end; ++at) {
    spend(1);
    if (equal(self.list()[at], args[0])) return at;
  }
  throw Error("the list lacks {}", repr(args[0]).view());
}

Value get(const Value& self, const Arguments& args) {
  if (const Value* found = self.dict().find(args[0])) return *found;
  return args.passed(1) ? args[1] : nullptr;
}

Value items(const Value& self, const Arguments&) {
  return {pairs_of(self.dict()), Sequence::items};
}

template <Sequence which>
Value column(const Value& self, const Arguments&) {
  List result;
  for (const auto& [key, value] : self.dict()) result.push(which == Sequence::keys ? key : value);
  return {std::move(result), which};
}

constexpr Builtin kListMethods[] = {
    {"copy", "", copy},
    {"count", "value", count},
    {"index", "value start? stop?", index_of},
};

constexpr Builtin kDictMethods[] = {
    {"copy", "", copy},
    {"get", "key default?", get},
    {"items", "", items},
    {"keys", "", column<Sequence::keys>},
    {"values", "", column<Sequence::values>},
};

}  // namespace

std::span<const Builtin> list_methods() { return kListMethods; }
std::span<const Builtin> dict_methods() { return kDictMethods; }

}  // namespace synod::jinja
