#pragma once

#include <string>
#include <string_view>

namespace synod {

// A setting or tensor in both of its spellings. An empty one means that files of that kind lack it.
struct Name {
  std::string vendor;
  std::string gguf;

  // Joins the spellings with dots.
  Name operator/(const Name& inner) const {
    const auto join = [](const std::string& a, const std::string& b) {
      return a.empty() || b.empty() ? a + b : a + "." + b;
    };
    return {join(vendor, inner.vendor), join(gguf, inner.gguf)};
  }
};

}  // namespace synod
