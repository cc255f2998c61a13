#include "jinja/object.h"

#include "base/error.h"
#include "jinja/builtin.h"

namespace synod::jinja {
namespace {

constinit thread_local ObjectPool* current_pool = nullptr;

}  // namespace

bool Arguments::passed(size_t index) const {
  const Value& value = positional[index];
  return !value.is(Kind::undefined) || value.undefined().why != Undefined::Why::not_passed;
}

bool Arguments::has(size_t index) const {
  return passed(index) && !positional[index].is(Kind::none);
}

int64_t Arguments::index_or(size_t index, int64_t fallback) const {
  return has(index) ? positional[index].index() : fallback;
}

Text Arguments::text_or(size_t index, std::string_view fallback) const {
  return has(index) ? positional[index].text() : Text(fallback);
}

const Text* Arguments::text_or_null(size_t index) const {
  return has(index) ? &positional[index].text() : nullptr;
}

Object::Object() {
  constexpr size_t kTypicalBytes = 256;
  charge_.add(kTypicalBytes);
}

Value Object::attribute(const Value& name) {
  return Undefined{name.text(), Undefined::Why::no_member};
}

Value Object::method(const Value& name, std::span<const Builtin> methods) {
  const Builtin* found = find_in(methods, name.text().view());
  return found ? bind_builtin(*found, shared_from_this()) : Object::attribute(name);
}

Value Object::call(const Arguments&) { throw Error("a {} cannot be called", type_name()); }

ObjectPool::ObjectPool() { current_pool = this; }

ObjectPool::~ObjectPool() {
  for (const auto& object : objects_) object->release();
  current_pool = nullptr;
}

Value ObjectPool::adopt(std::shared_ptr<Object> object) {
  SYNOD_CHECK(current_pool != nullptr);
  auto& objects = current_pool->objects_;
  if (objects.size() >= current_pool->next_sweep_) {
    std::erase_if(objects, [](const auto& held) { return held.use_count() == 1; });
    current_pool->next_sweep_ = 2 * objects.size() + 16;
  }
  objects.push_back(object);
  return object;
}

Value Namespace::attribute(const Value& name) {
  const Value* member = members_.find(name);
  return member ? *member : Object::attribute(name);
}

}  // namespace synod::jinja
