// Values with an identity: functions, macros, namespaces and loops.
#pragma once

#include <memory>
#include <span>
#include <string_view>
#include <vector>

#include "jinja/value.h"

namespace synod::jinja {

struct Arguments {
  List positional;
  Dict named;

  const Value& operator[](size_t index) const { return positional[index]; }
  // For an optional parameter of a builtin: whether it was passed, and is not none.
  bool has(size_t index) const;
  bool passed(size_t index) const;
  bool flag(size_t index) const { return positional[index].truthy(); }
  int64_t index_or(size_t index, int64_t fallback) const;
  Text text_or(size_t index, std::string_view fallback) const;
  const Text* text_or_null(size_t index) const;
};

struct Builtin;

class Object : public std::enable_shared_from_this<Object> {
 public:
  Object();
  virtual ~Object() = default;

  virtual std::string_view type_name() const = 0;
  // Undefined if there is none.
  virtual Value attribute(const Value& name);
  virtual bool callable() const { return false; }
  virtual Value call(const Arguments& arguments);
  // Drops every value that it holds.
  virtual void release() {}

 protected:
  // The one of `methods` that has this name, bound to this object, or else Undefined.
  Value method(const Value& name, std::span<const Builtin> methods);

 private:
  Charge charge_;
};

// Co-owns every Object made on this thread while it lives. Objects can form cycles and chains of
// any length; since none dies while another is being destroyed, they neither leak nor recurse.
class ObjectPool {
 public:
  ObjectPool();
  ObjectPool(const ObjectPool&) = delete;
  ~ObjectPool();

  static Value adopt(std::shared_ptr<Object> object);

 private:
  std::vector<std::shared_ptr<Object>> objects_;
  size_t next_sweep_ = 0;
};

template <class T, class... Args>
Value make_object(Args&&... args) {
  return ObjectPool::adopt(std::make_shared<T>(std::forward<Args>(args)...));
}

// What `namespace()` makes: the one thing that a template can change.
class Namespace : public Object {
 public:
  std::string_view type_name() const override { return "Namespace"; }
  Value attribute(const Value& name) override;
  void release() override { members_ = {}; }
  void set(const Value& name, Value value) { members_.set(name, std::move(value)); }

 private:
  Dict members_;
};

}  // namespace synod::jinja
