#include "jinja/builtin.h"

#include "base/error.h"

namespace synod::jinja {
namespace {

class Function : public Object {
 public:
  Function(const Builtin& builtin, Value self) : builtin_(builtin), self_(std::move(self)) {}

  std::string_view type_name() const override { return "function"; }
  bool callable() const override { return true; }
  Value call(const Arguments& arguments) override { return builtin_(self_, arguments); }
  void release() override { self_ = {}; }

 private:
  const Builtin& builtin_;
  Value self_;
};

bool has_parameter(std::string_view parameters, std::string_view name) {
  const std::string all = fmt::format(" {} ", parameters);
  return all.find(fmt::format(" {} ", name)) != std::string::npos ||
         all.find(fmt::format(" {}? ", name)) != std::string::npos;
}

[[noreturn]] void refuse_extra(const Builtin& builtin, const Arguments& arguments) {
  for (const Dict::Entry& entry : arguments.named) {
    const std::string_view name = entry.key.text().view();
    if (!has_parameter(builtin.parameters, name)) {
      throw Error("'{}' has no parameter '{}'", builtin.name, name);
    }
  }
  throw Error("'{}' is given too many arguments", builtin.name);
}

}  // namespace

Value Builtin::operator()(const Value& self, const Arguments& arguments) const {
  const Descent descent;  // `map` can name itself
  if (parameters == "*") return run(self, arguments);
  Arguments bound;
  size_t used = 0;
  for (std::string_view rest = parameters; !rest.empty();) {
    std::string_view parameter = rest.substr(0, rest.find(' '));
    rest.remove_prefix(std::min(parameter.size() + 1, rest.size()));
    const bool optional = parameter.ends_with('?');
    if (optional) parameter.remove_suffix(1);

    const size_t at = bound.positional.size();
    const Value* value = at < arguments.positional.size() ? &arguments[at]
                         : arguments.named.empty()        ? nullptr
                                                          : arguments.named.find(parameter);
    if (!value && !optional) throw Error("'{}' needs the argument '{}'", name, parameter);
    used += value != nullptr;
    bound.positional.push(value ? *value : Undefined{.why = Undefined::Why::not_passed});
  }
  if (used < arguments.positional.size() + arguments.named.size()) refuse_extra(*this, arguments);
  return run(self, bound);
}

const Builtin* find_in(std::span<const Builtin> table, std::string_view name) {
  for (const Builtin& builtin : table) {
    if (builtin.name == name) return &builtin;
  }
  return nullptr;
}

const Builtin* find_filter(std::string_view name) {
  for (const auto table : {value_filters(), sequence_filters(), text_filters()}) {
    if (const Builtin* filter = find_in(table, name)) return filter;
  }
  return nullptr;
}

const Builtin* find_test(std::string_view name) { return find_in(tests(), name); }
const Builtin* find_global(std::string_view name) { return find_in(globals(), name); }

const Builtin* find_method(const Value& self, std::string_view name) {
  if (self.is(Kind::dict)) return find_in(dict_methods(), name);
  if (self.is(Kind::string)) return find_in(string_methods(), name);
  return self.is_indexed() ? find_in(list_methods(), name) : nullptr;
}

const Builtin& filter_named(std::string_view name) {
  if (const Builtin* filter = find_filter(name)) return *filter;
  throw Error("there is no filter '{}'", name);
}

const Builtin& test_named(std::string_view name) {
  if (const Builtin* test = find_test(name)) return *test;
  throw Error("there is no test '{}'", name);
}

Value bind_builtin(const Builtin& builtin, Value self) {
  return make_object<Function>(builtin, std::move(self));
}

}  // namespace synod::jinja
