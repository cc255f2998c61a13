// One function for each kind of file. They throw a ModelError that names the file, or an Error to
// which the caller adds its name.
#pragma once

#include <filesystem>

#include "formats/settings.h"
#include "text/folder_settings.h"
#include "text/pipeline.h"

namespace synod {

TokenizerParts read_tiktoken_model(const std::filesystem::path& path, const FolderSettings& folder);
TokenizerParts read_tokenizer_json(const std::filesystem::path& path, const FolderSettings& folder);
TokenizerParts read_gguf_vocabulary(const Settings& metadata);

}  // namespace synod
