#include "cache/remains.h"

#include "base/error.h"

namespace synod::cache {

std::vector<Path> remove_remains(const Path& folder) {
  std::vector<Path> removed;
  for (const std::string& name : names_in(folder)) {
    if (!name.starts_with(kTemporaryPrefix)) continue;
    const Path path = folder / name;
    try {
      const std::optional<File> file = File::open(path);
      // One that was published meanwhile has no lock either, and is no longer here.
      std::error_code failure;
      if (file && file->abandoned() && std::filesystem::remove(path, failure)) {
        removed.push_back(path);
      }
    } catch (const Error&) {
      // It is another user's.
    }
  }
  return removed;
}

}  // namespace synod::cache
