#include "jinja/template.h"

#include "jinja/interpreter.h"
#include "jinja/parser.h"
#include "jinja/template_error.h"

namespace synod::jinja {
namespace {

// Its syntax tree is a few hundred times larger at worst.
constexpr size_t kMaxSourceBytes = size_t{1} << 20;

}  // namespace

struct Template::Parsed {
  Block body;
  std::string name;
};

Template::Template(std::string_view source, std::string name) {
  if (source.size() > kMaxSourceBytes) {
    throw TemplateError(name, 1,
                        fmt::format("the template has {} bytes, and the most is {}", source.size(),
                                    kMaxSourceBytes));
  }
  Block body = parse(source, name);
  parsed_ = std::make_shared<const Parsed>(Parsed{std::move(body), std::move(name)});
}

Text Template::render(const Dict& variables, const Limits& limits) const {
  const Budget budget(limits);
  const ObjectPool pool;
  Interpreter interpreter;
  try {
    const auto scope = std::make_shared<Scope>();
    for (const auto& [name, value] : variables) scope->set(name, value);
    Text out;
    interpreter.execute(parsed_->body, scope, out);
    return out;
  } catch (const Error& error) {
    throw TemplateError(parsed_->name, interpreter.line(), error.what());
  }
}

}  // namespace synod::jinja
