#include "base/error.h"
#include "cli/commands.h"
#include "cli/model_source.h"
#include "cli/output.h"
#include "cli/pictures.h"

namespace synod {

void debug_pixels_command(const Options& options) {
  if (options.pictures.empty()) throw UsageError("Give --image or --video.");
  EngineOptions engine_options = options.engine_options();
  const auto checkpoint = open_model(options.model, engine_options);
  engine_options.mmproj = find_mmproj(options.model, *checkpoint, engine_options);
  const Plan plan = make_plan(*checkpoint, engine_options);
  for (const media::Picture& picture : read_pictures(options, plan)) {
    for (const auto& [clip, time] : picture.chunks) {
      const size_t bytes = clip->pixels.size() / clip->frames;
      for (int frame = 0; frame < clip->frames; ++frame) {
        print(fmt::format("P6\n#{}\n{} {}\n255\n", time, clip->width, clip->height));
        print({reinterpret_cast<const char*>(&clip->pixels[bytes * frame]), bytes});
      }
    }
  }
}

}  // namespace synod
