// Kimi-K2.5's vision tower, MoonViT, and its projector: their settings and weights.
#pragma once

#include <array>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "base/token.h"
#include "media/clip.h"
#include "models/model.h"

namespace synod {

// Where a folder keeps the tower: in the vendor's layout, and as transformers holds it in memory.
inline constexpr std::string_view kTowerPrefixes[] = {"vision_tower", "mm_projector",
                                                      "model.vision_tower", "model.mm_projector"};

// The three kinds of file differ in their names, and in the order of a head's q and k rows. With j
// a rope frequency of n, a the axis (0 for the column) and r the member of the pair, the row is:
enum class TowerLayout {
  vendor,        // 4j + 2a + r
  gguf,          // 2na + 2j + r
  transformers,  // 2nr + 2j + a
};

struct TowerSettings {
  TowerLayout layout = TowerLayout::vendor;
  int layers = 0;
  int width = 0;
  int heads = 0;
  int inner_width = 0;  // of the feed-forward blocks
  int table_height = 0;
  int table_width = 0;
  int table_frames = 0;
  double rope_theta = 0;
  float projector_eps = 0;
  std::array<float, 3> pixel_mean = {};
  std::array<float, 3> pixel_deviation = {};
  media::Limits limits;

  int head_dim() const { return width / heads; }
  int64_t patch_values() const { return int64_t{3} * limits.patch * limits.patch; }
  int64_t patches_per_token() const { return int64_t{limits.merge} * limits.merge; }
  // A token's features are what the projector's last layer reads.
  int64_t feature_width() const { return patches_per_token() * width; }
};

struct Tower {
  struct Layer {
    LayerNormWeights attention_norm;
    Affine qkv;
    Affine out;
    LayerNormWeights feed_forward_norm;
    Affine up;
    Affine down;
  };

  std::shared_ptr<const Checkpoint> mmproj;  // null if the weights are the model's own
  TowerSettings settings;
  Token media_token = -1;

  Affine patch_embedding;
  Tensor positions;  // the learned table in raster order, then a row for each frame of a chunk
  std::vector<Layer> layers;
  LayerNormWeights final_norm;
  LayerNormWeights projector_norm;
  Affine projector_in;
  Affine projector_out;
};

// With no media token, as only a text model can name that. Throws a ModelError.
std::unique_ptr<Tower> load_mmproj(const std::string& path, int64_t text_width, WeightSink& sink);

// From the GGUF file `mmproj`, or if that is empty from the checkpoint itself. Null if the
// checkpoint has no tensor of a tower. Throws a ModelError, for a part of a tower too.
std::unique_ptr<const Tower> load_tower(const Checkpoint& checkpoint, const std::string& mmproj,
                                        const ModelInfo& text, WeightSink& sink);

}  // namespace synod
