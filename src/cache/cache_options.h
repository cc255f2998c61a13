#pragma once

#include <cstdint>
#include <optional>
#include <string>

namespace synod {

// Where prefixes are kept once the device needs their pages. See docs/cache.md.
struct CacheOptions {
  std::optional<uint64_t> ram;   // none: a share of what the plan leaves
  std::optional<uint64_t> disk;  // none: a share of what the file system has
  std::string folder;            // empty: nothing goes to disk
  std::string slot_folder;       // for llama-server's /slots; may be empty

  bool uses_disk() const { return !folder.empty() && disk != 0; }
};

}  // namespace synod
