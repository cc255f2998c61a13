#pragma once

#include "models/vision/tower.h"

namespace synod {

// `source` holds the tower: a folder or an mmproj file. Failures are ModelErrors.
TowerSettings read_tower_settings(const Checkpoint& source, TowerLayout layout, int64_t text_width,
                                  WeightSink& sink);

// The token of the text model that stands for a row of a picture.
Token find_media_token(const Checkpoint& checkpoint, const ModelInfo& text);

}  // namespace synod
