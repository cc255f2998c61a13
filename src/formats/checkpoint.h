// One view of names, shapes and settings over a safetensors folder or GGUF files.
#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "formats/settings.h"
#include "quant/format.h"

namespace synod {

enum class Container { safetensors, gguf };

// A tensor as a model sees it. A quantized weight that a folder stores in pieces (X.weight_packed,
// X.weight_scale and X.weight_shape; X.weight and X.weight_scale_inv) is one tensor, X.weight, with
// the shape of its values.
struct StoredTensor {
  std::string name;
  std::vector<int64_t> shape;  // outermost first, in GGUF too
  std::string_view type;       // as the format is known: "BF16", "INT4", "Q4_K", "I64"
  std::string_view file;       // the path of its shard, for messages
  uint64_t bytes = 0;          // all its pieces together
  // Its last dimension as columns and all others as rows. `matrix.format` is null for a type that
  // Synod cannot decode.
  quant::Matrix matrix;
  // Of a stack of experts: each one's `Matrix::factor`, or empty if they all have `matrix.factor`.
  std::vector<float> factors;
};

// Opening one checks the files against each other: that every shard is there and whole, and that
// quantized weights have all their pieces. Whether the tensors suit the settings is for the model
// to check. The weights are mapped, not read, and stay valid for as long as this object lives.
class Checkpoint {
 public:
  virtual ~Checkpoint() = default;

  virtual Container container() const = 0;
  // The folder or first GGUF file, or the hub name: for messages.
  virtual const std::string& location() const = 0;
  // The text model's `model_type`, or `general.architecture`.
  virtual std::string architecture() const = 0;
  // All of config.json, or all GGUF metadata.
  virtual const Settings& metadata() const = 0;
  // The text model's part: `text_config` if there is one, or the keys under the architecture's
  // name.
  virtual const Settings& settings() const = 0;

  virtual std::span<const StoredTensor> tensors() const = 0;
  virtual const StoredTensor* find(std::string_view name) const = 0;

  // A file beside config.json, such as "tokenizer.json", if it is there. GGUF has none, nor has a
  // checkpoint that is still on the hub. Throws a ModelError for a Git LFS pointer in its place.
  virtual std::optional<std::filesystem::path> side_file(std::string_view name) const = 0;

  struct Totals {
    int64_t files = 0;    // shards
    int64_t tensors = 0;  // as stored, each piece counted
    uint64_t bytes = 0;   // of all shards
  };
  virtual Totals totals() const = 0;
};

// Opens a checkpoint folder (or its config.json, or one of its shards), a GGUF file (any shard of
// a split one), or a folder that holds one GGUF model. Throws a ModelError.
std::shared_ptr<const Checkpoint> open_checkpoint(const std::filesystem::path& path);

}  // namespace synod
