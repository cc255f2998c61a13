// From the MODEL argument to files on this machine.
#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <string>

#include "engine/plan.h"
#include "formats/hub.h"

namespace synod {

// What `model` names on the hub, or nothing if it is a path.
std::optional<hub::Ref> hub_name(const std::string& model);

// Refuses the download of a model that cannot run, and warns of one that will not fit in memory.
hub::Check download_check(const EngineOptions& options);

// Downloads it first if it is a hub name that the cache lacks.
std::shared_ptr<const Checkpoint> open_model(const std::string& model,
                                             const EngineOptions& options);

// Whether a model from the hub would look for an mmproj file in its repository.
bool wants_mmproj(const Checkpoint& checkpoint, const EngineOptions& options);

// The mmproj file to use: the one that `options` names, or else that of a GGUF model's repository
// on the hub, which it downloads. Trouble with that one is a warning, and gives "" as none does.
std::string find_mmproj(const std::string& model, const Checkpoint& checkpoint,
                        const EngineOptions& options);

// Where the tokenizer and the chat template are: in a folder, which needs no weights, or else in a
// checkpoint. No weights are downloaded.
struct TextFiles {
  std::filesystem::path folder;
  std::shared_ptr<const Checkpoint> checkpoint;
};
TextFiles open_text_files(const std::string& model);

}  // namespace synod
