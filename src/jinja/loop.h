#pragma once

#include "jinja/builtin.h"
#include "jinja/interpreter.h"

namespace synod::jinja {

// The state of a `for` statement, which its body sees as `loop`.
//
// An item meets the loop's condition only when it is needed, as in Jinja: a body may change a
// namespace that the condition reads, to stop early.
class Loop : public Object {
 public:
  Loop(Interpreter& interpreter, const Statement& statement, Value items, size_t depth,
       ScopePtr scope);

  // The next item, or null after the last. It is valid until the loop is next used.
  const Value* advance() { return item(turns_++); }

  std::string_view type_name() const override { return "LoopContext"; }
  Value attribute(const Value& name) override;
  bool callable() const override { return true; }
  Value call(const Arguments& arguments) override;
  void release() override;

 private:
  const Value* item(size_t index);
  size_t size();

  static Value cycle(const Value& self, const Arguments& args);
  static Value changed(const Value& self, const Arguments& args);

  Interpreter& interpreter_;
  const Statement& statement_;
  Value items_;
  size_t depth_;
  ScopePtr scope_;

  size_t turns_ = 0;   // begun so far
  size_t tested_ = 0;  // of `items_`
  List accepted_;
  Value last_seen_;  // by `changed`
};

}  // namespace synod::jinja
