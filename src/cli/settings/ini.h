// INI files, as config.ini and llama-server's presets have them. docs/configuration.md has the
// rules.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

namespace synod {

struct IniEntry {
  std::string key;
  std::optional<std::string> value;  // none if the line has no '='
  std::string origin;                // FILE:LINE
};

struct IniSection {
  std::string name;  // empty for the lines above the first heading
  std::string origin;
  std::vector<IniEntry> entries;
};

// Where ';' and '#' start a comment. Between quotes they never do.
enum class IniComments { after_space, anywhere };

// Throws an Error that names the line, but never quotes it: it may hold a key.
std::vector<IniSection> read_ini(const std::filesystem::path& path, IniComments comments);

// The lines of a text file, whatever its line ends, less the spaces around them.
std::vector<std::string> read_lines(const std::filesystem::path& path);

}  // namespace synod
