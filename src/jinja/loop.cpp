#include "jinja/loop.h"

#include "base/error.h"
#include "jinja/compare.h"

namespace synod::jinja {
namespace {

constexpr size_t kCondition = 2;  // among a loop's expressions

}  // namespace

Loop::Loop(Interpreter& interpreter, const Statement& statement, Value items, size_t depth,
           ScopePtr scope)
    : interpreter_(interpreter),
      statement_(statement),
      items_(std::move(items)),
      depth_(depth),
      scope_(std::move(scope)) {}

const Value* Loop::item(size_t index) {
  const List& items = items_.list();
  if (statement_.expressions.size() <= kCondition) {
    return index < items.size() ? &items[index] : nullptr;
  }
  while (accepted_.size() <= index && tested_ < items.size()) {
    const Value& candidate = items[tested_++];
    const ScopePtr trial = scope_inside(scope_);
    interpreter_.assign(statement_.expressions[0], candidate, trial);
    if (interpreter_.evaluate(statement_.expressions[kCondition], trial).truthy()) {
      accepted_.push(candidate);
    }
  }
  return index < accepted_.size() ? &accepted_[index] : nullptr;
}

size_t Loop::size() {
  item(SIZE_MAX);
  return statement_.expressions.size() > kCondition ? accepted_.size() : items_.list().size();
}

Value Loop::attribute(const Value& name) {
  static constexpr Builtin kMethods[] = {{"cycle", "*", cycle}, {"changed", "*", changed}};
  const std::string_view word = name.text().view();
  if (word == "index") return turns_;
  if (word == "index0") return turns_ - 1;
  if (word == "first") return turns_ == 1;
  if (word == "last") return item(turns_) == nullptr;
  if (word == "length") return size();
  if (word == "revindex") return Integer{size()} - turns_ + 1;
  if (word == "revindex0") return Integer{size()} - turns_;
  if (word == "depth") return depth_ + 1;
  if (word == "depth0") return depth_;
  const Value* neighbor = word == "nextitem"                 ? item(turns_)
                          : word == "previtem" && turns_ > 1 ? item(turns_ - 2)
                                                             : nullptr;
  return neighbor ? *neighbor : method(name, kMethods);
}

Value Loop::cycle(const Value& self, const Arguments& args) {
  if (args.positional.empty()) throw Error("'cycle' needs at least one item");
  return args[(static_cast<Loop&>(self.object()).turns_ - 1) % args.positional.size()];
}

Value Loop::changed(const Value& self, const Arguments& args) {
  List values;
  values.extend(args.positional);
  const Value seen = std::move(values);
  return !equal(std::exchange(static_cast<Loop&>(self.object()).last_seen_, seen), seen);
}

Value Loop::call(const Arguments& arguments) {
  if (statement_.type != Statement::Type::recursive_loop) throw Error("the loop is not recursive");
  if (arguments.positional.size() != 1) throw Error("'loop' takes one argument");
  Text out;
  interpreter_.run_loop(statement_, arguments[0], depth_ + 1, scope_, out);
  return out;
}

void Loop::release() {
  items_ = last_seen_ = {};
  accepted_ = {};
  scope_.reset();
}

}  // namespace synod::jinja
