#include "engine/sampling_settings.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <array>
#include <string_view>

#include "base/error.h"
#include "formats/checkpoint.h"

namespace synod {
namespace {

struct Recommendation {
  std::string_view architecture;  // how its names begin, in config.json or in GGUF
  float thinking_temperature;
  float temperature;
  float top_p;
  int top_k;
};

constexpr std::array kRecommendations = {
    Recommendation{"kimi", 1.0F, 0.6F, 0.95F, 0},
    Recommendation{"deepseek", 1.0F, 0.6F, 0.95F, 0},  // Kimi's name in GGUF, or once saved again
    Recommendation{"minimax", 1.0F, 1.0F, 0.95F, 40},
};

// config.json is never read: its sampling keys are a library's defaults, not the vendor's.
Settings stated_settings(const Checkpoint& checkpoint) {
  if (checkpoint.container() == Container::gguf) {
    return checkpoint.metadata().section("general.sampling");
  }
  const auto file = checkpoint.side_file("generation_config.json");
  return file ? Settings(read_json_file(*file), file->string()) : Settings();
}

// Sets `value` if `key` is there, and says whether it is.
template <class T>
bool read(const Settings& stated, std::string_view key, double least, double most, T& value) {
  if (!stated.has(key)) return false;
  const double number = stated.number(key);
  if (!(number >= least && number <= most)) {
    throw ModelError("{}: '{}' is {}, but it must be between {} and {}.", stated.origin(),
                     stated.full_key(key), number, least, most);
  }
  value = static_cast<T>(number);
  return true;
}

}  // namespace

SamplingSettings default_sampling(const Checkpoint& checkpoint, bool thinking) {
  SamplingSettings settings;
  const std::string architecture = checkpoint.architecture();
  const auto* vendor = std::ranges::find_if(kRecommendations, [&](const Recommendation& entry) {
    return architecture.starts_with(entry.architecture);
  });
  bool advised = vendor != kRecommendations.end();
  if (advised) {
    settings.temperature = thinking ? vendor->thinking_temperature : vendor->temperature;
    settings.top_p = vendor->top_p;
    settings.top_k = vendor->top_k;
  }

  const bool gguf = checkpoint.container() == Container::gguf;
  const Settings stated = stated_settings(checkpoint);
  advised |= read(stated, gguf ? "temp" : "temperature", 0, 1e6, settings.temperature);
  advised |= read(stated, "top_k", -1, 1e9, settings.top_k);
  advised |= read(stated, "top_p", 0, 1, settings.top_p);
  advised |= read(stated, "min_p", 0, 1, settings.min_p);
  if (gguf) {
    read(stated, "penalty_repeat", 0.01, 100, settings.repeat_penalty);
    read(stated, "penalty_last_n", -1, 1e9, settings.penalty_window);
  } else if (read(stated, "repetition_penalty", 0.01, 100, settings.repeat_penalty) &&
             settings.repeat_penalty != 1) {
    settings.penalty_window = kWholeContext;  // as transformers applies it
  }

  if (!advised) {
    settings.temperature = 0.8F;
    settings.top_k = 40;
    settings.top_p = 0.95F;
    settings.min_p = 0.05F;
  }
  if (stated.has("do_sample") && !stated.flag("do_sample")) settings.temperature = 0;
  return settings;
}

void check_logit_bias(const SamplingSettings& settings, int64_t vocabulary) {
  for (const LogitBias& entry : settings.logit_bias) {
    if (entry.token < 0 || entry.token >= vocabulary) {
      throw Error("A logit bias names token {}, but the model's ids run from 0 to {}.", entry.token,
                  vocabulary - 1);
    }
  }
}

}  // namespace synod
