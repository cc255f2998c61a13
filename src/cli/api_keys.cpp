#include "cli/api_keys.h"

#include "base/error.h"
#include "cli/settings/ini.h"

namespace synod {

std::vector<std::string> api_keys(const Options& options) {
  std::vector<std::string> keys;
  for (const std::string& file : options.api_key_files) {
    const size_t before = keys.size();
    for (const std::string& line : read_lines(file)) {
      if (!line.empty() && !line.starts_with('#')) keys.push_back(line);
    }
    if (keys.size() == before) throw Error("{} holds no key. Write one on each line.", file);
  }
  keys.insert(keys.end(), options.server.api_keys.begin(), options.server.api_keys.end());
  return keys;
}

}  // namespace synod
