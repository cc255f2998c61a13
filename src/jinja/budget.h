// Bounds on what a template may use. A template comes with a download, so it is not trusted.
#pragma once

#include <cstddef>
#include <cstdint>
#include <utility>

namespace synod::jinja {

inline constexpr int kMaxSyntaxDepth = 200;  // of nested tags, and of an expression's tree
inline constexpr int kMaxValueDepth = 512;   // of lists and dicts; twice what JSON may have
inline constexpr int kMaxRange = 100'000;    // items of range(), as in Jinja's sandbox

struct Limits {
  size_t steps = 100'000'000;         // a step is an operation, an item, or a few bytes of text
  size_t memory = size_t{512} << 20;  // bytes of values alive at one time
  size_t text = size_t{64} << 20;     // bytes of the output, and of any other string
  // Tags and expressions in progress, through all macro calls. So many fit in 2 MiB of stack.
  int depth = 1000;
};

// Applies limits to this thread's work on values for as long as it lives. Everything below throws
// an Error when it passes one. Budgets do not nest.
class Budget {
 public:
  explicit Budget(const Limits& limits);
  Budget(const Budget&) = delete;
  ~Budget();
};

void spend(size_t steps);
inline void spend_copying(size_t bytes) { spend(1 + bytes / 64); }
inline void spend_scanning(size_t bytes) { spend(1 + bytes / 8); }

void check_text_size(size_t bytes);

// Memory that counts against the budget until this is destroyed.
class Charge {
 public:
  Charge() = default;
  Charge(Charge&& other) noexcept : bytes_(std::exchange(other.bytes_, 0)) {}
  Charge& operator=(Charge&& other) noexcept {
    std::swap(bytes_, other.bytes_);
    return *this;
  }
  ~Charge();

  void add(size_t bytes);

 private:
  int64_t bytes_ = 0;
};

// One step, one level further down the stack.
class Descent {
 public:
  Descent();
  Descent(const Descent&) = delete;
  ~Descent();
};

}  // namespace synod::jinja
