// The functions that every template can call.
#include <array>
#include <ctime>

#include "base/error.h"
#include "jinja/access.h"
#include "jinja/arithmetic.h"
#include "jinja/builtin.h"
#include "jinja/print.h"
#include "jinja/strings.h"

namespace synod::jinja {
namespace {

// Gives its items in turn, from `next()`.
class Cycler : public Object {
 public:
  explicit Cycler(const List& items) { items_.extend(items); }

  std::string_view type_name() const override { return "Cycler"; }
  void release() override { items_ = {}; }

  Value attribute(const Value& name) override {
    if (name.text().view() == "current") return items_[position_];
    return method(name, kMethods);
  }

 private:
  static Value next(const Value& self, const Arguments&) {
    auto& cycler = static_cast<Cycler&>(self.object());
    const size_t following = (cycler.position_ + 1) % cycler.items_.size();
    return cycler.items_[std::exchange(cycler.position_, following)];
  }

  static Value reset(const Value& self, const Arguments&) {
    static_cast<Cycler&>(self.object()).position_ = 0;
    return nullptr;
  }

  static constexpr Builtin kMethods[] = {{"next", "", next}, {"reset", "", reset}};

  List items_;
  size_t position_ = 0;
};

// Gives nothing when first called, and its separator ever after.
class Joiner : public Object {
 public:
  explicit Joiner(Text separator) : separator_(std::move(separator)) {}

  std::string_view type_name() const override { return "Joiner"; }
  bool callable() const override { return true; }
  Value call(const Arguments&) override { return std::exchange(used_, true) ? separator_ : Text(); }

 private:
  Text separator_;
  bool used_ = false;
};

Value cycler(const Value&, const Arguments& args) {
  if (args.positional.empty()) throw Error("'cycler' needs at least one item");
  return make_object<Cycler>(args.positional);
}

Value joiner(const Value&, const Arguments& args) {
  return make_object<Joiner>(args.text_or(0, ", "));
}

Value range(const Value&, const Arguments& args) {
  Value next = args.passed(1) ? args[0].integer() : 0;
  const Integer stop = args[args.passed(1) ? 1 : 0].integer();
  const Integer step = args.passed(2) ? args[2].integer() : 1;
  if (step == 0) throw Error("the step of a range is zero");
  List numbers;
  for (; step > 0 ? next.integer() < stop : next.integer() > stop; next = add(next, step)) {
    if (numbers.size() == kMaxRange) throw Error("a range has more than {} items", kMaxRange);
    numbers.push(next);
  }
  return {std::move(numbers), Sequence::range};
}

Value dict(const Value&, const Arguments& args) {
  if (args.positional.size() > 1) throw Error("a dict is made from one value at most");
  Dict result;
  for (const Value& source : args.positional) {
    source.require_defined();
    const Value pairs = source.is(Kind::dict) ? pairs_of(source.dict()) : iterate(source);
    for (const Value& item : pairs.list()) {
      const Value pair = iterate(item);
      if (pair.list().size() != 2) item.refuse("a pair");
      result.set(pair.list()[0], pair.list()[1]);
    }
  }
  for (const auto& [name, value] : args.named) result.set(name, value);
  return result;
}

Value make_namespace(const Value& self, const Arguments& args) {
  const Value members = dict(self, args);
  Value result = make_object<Namespace>();
  for (const auto& [name, value] : members.dict()) {
    static_cast<Namespace&>(result.object()).set(name, value);
  }
  return result;
}

Value raise_exception(const Value&, const Arguments& args) {
  throw Error("{}", to_text(args[0]).view());
}

Value strftime_now(const Value&, const Arguments& args) {
  timespec now{};
  clock_gettime(CLOCK_REALTIME, &now);
  std::tm local{};
  localtime_r(&now.tv_sec, &local);

  const Text& pattern = args[0].text();
  Text out;
  for (size_t at = 0; at < pattern.size();) {
    const size_t begin = find(pattern.view(), "%", at);
    out.append(pattern.sub(at, begin));
    if (begin == kNotFound) break;
    at = std::min(pattern.view().find_first_not_of("-_^#0EO", begin + 1), pattern.size()) + 1;
    const Text directive = pattern.sub(begin, at);
    const std::string spelling(directive.view());
    std::array<char, 128> buffer{};
    // Python adds microseconds, and its local time has no zone.
    if (spelling == "%f") {
      out.append(fmt::format("{:06}", now.tv_nsec / 1000));
    } else if (spelling != "%z" && spelling != "%Z") {
      const size_t size = std::strftime(buffer.data(), buffer.size(), spelling.c_str(), &local);
      out.append({buffer.data(), size}, directive.pieces().back().origin);
    }
  }
  return out;
}

constexpr Builtin kGlobals[] = {
    {"cycler", "*", cycler},
    {"dict", "*", dict},
    {"joiner", "sep?", joiner},
    {"namespace", "*", make_namespace},
    {"raise_exception", "message", raise_exception},
    {"range", "start stop? step?", range},
    {"strftime_now", "format", strftime_now},
};

}  // namespace

std::span<const Builtin> globals() { return kGlobals; }

}  // namespace synod::jinja
