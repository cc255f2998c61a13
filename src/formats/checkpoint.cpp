#include "formats/checkpoint.h"

#include <algorithm>

#include "base/error.h"
#include "formats/gguf/gguf.h"
#include "formats/gguf/names.h"
#include "formats/safetensors/safetensors.h"
#include "formats/source.h"

namespace synod {
namespace {

namespace fs = std::filesystem;

bool is_pickle(std::string_view name) {
  return name.ends_with(".bin") || name.ends_with(".pt") || name.ends_with(".pth");
}

[[noreturn]] void refuse_pickle(std::string_view path) {
  throw ModelError(
      "{}: Synod does not read PyTorch's pickle files. Get the model as safetensors or GGUF, or "
      "save it again with transformers' save_pretrained.",
      path);
}

std::shared_ptr<const Checkpoint> open_folder(const fs::path& folder) {
  const auto source = folder_source(folder);
  const std::vector<std::string> names = source->list();
  if (std::ranges::any_of(names, safetensors::is_top_shard)) return safetensors::open(source);

  const std::vector<gguf::NamedModel> models = gguf::group_files(names);
  if (models.size() == 1) return gguf::open(source, models[0].files[0]);
  if (models.size() > 1) {
    std::string choices;
    for (const auto& model : models) choices += "\n  " + source->path(model.files[0]);
    throw ModelError("{}: the folder holds {} GGUF models. Name one of them:{}", source->location(),
                     models.size(), choices);
  }

  if (source->has(safetensors::kIndex)) return safetensors::open(source);  // names a missing shard
  if (const auto pickle = std::ranges::find_if(names, is_pickle); pickle != names.end()) {
    refuse_pickle(source->path(*pickle));
  }
  if (source->has(safetensors::kConfig)) {
    throw ModelError("{}: the file is missing, and the folder has no other weights. Download them.",
                     source->path(safetensors::kSingle));
  }
  throw ModelError(
      "{}: no model here. Name a folder with config.json and .safetensors files, or a GGUF file.",
      source->location());
}

}  // namespace

std::shared_ptr<const Checkpoint> open_checkpoint(const fs::path& path) {
  std::error_code error;
  const fs::file_status status = fs::status(path, error);
  if (error) throw ModelError("{}: cannot open it: {}.", path.string(), error.message());
  if (fs::is_directory(status)) return open_folder(path);

  // Links are not followed to find a file's neighbours: in the hub's cache they lead to bare blobs.
  const auto source = folder_source(path.parent_path());
  const std::string name = path.filename();
  if (name == safetensors::kConfig || name == safetensors::kIndex) {
    return open_folder(path.parent_path());
  }
  if (name.ends_with(".safetensors")) return safetensors::open(source);
  if (is_pickle(name) && !source->open(name)->head(4).starts_with("GGUF")) {
    refuse_pickle(path.string());
  }
  return gguf::open(source, name);
}

}  // namespace synod
