// Settings from the environment and from files. Every option of `synod serve` can be one.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "cli/settings/setting.h"

namespace synod {

// One model's settings.
struct Section {
  std::string name;
  std::string origin;
  SettingList settings;
};

struct SettingsFile {
  SettingList shared;
  std::vector<Section> sections;
};

// These check every value, and warn of names that they do not know.
SettingList read_own_variables();
// Only a server hears of the variables that are not options: they are llama-server's.
SettingList read_llama_variables(bool for_server);
// Empty if there is no such file.
SettingsFile read_config_file(const std::filesystem::path& path);
SettingsFile read_preset_file(const std::filesystem::path& path);

// A section for each GGUF file in it, and for each folder in it that holds a model.
SettingsFile read_models_folder(const Setting& folder);

// The machine's, and then the user's. They need not exist.
std::vector<std::filesystem::path> config_paths();

// The option of `synod serve` with this long flag, less its dashes.
const Option& option_with_key(std::string_view key);

}  // namespace synod
