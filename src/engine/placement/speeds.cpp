#include "engine/placement/speeds.h"

#include <algorithm>
#include <charconv>

#include "base/error.h"

namespace synod {
namespace {

struct Key {
  std::string_view name;
  double Speeds::*field;
  double unit;
};

constexpr Key kKeys[] = {{"ram=", &Speeds::ram, 1e9},
                         {"link=", &Speeds::link, 1e9},
                         {"vram=", &Speeds::vram, 1e9},
                         {"cpu=", &Speeds::cpu, 1e12},
                         {"gpu=", &Speeds::gpu, 1e12}};

bool read_item(std::string_view item, Speeds& speeds) {
  item.remove_prefix(std::min(item.size(), item.find_first_not_of(' ')));
  for (const Key& key : kKeys) {
    if (!item.starts_with(key.name)) continue;
    double value = 0;
    const char* end = item.data() + item.size();
    const auto result = std::from_chars(item.data() + key.name.size(), end, value);
    speeds.*key.field = value * key.unit;
    return result.ec == std::errc() && result.ptr == end && value >= 1e-6 && value <= 1e9;
  }
  return false;
}

}  // namespace

Speeds Speeds::changed_by(std::string_view text) const {
  Speeds speeds = *this;
  while (!text.empty()) {
    const std::string_view item = text.substr(0, text.find(','));
    text.remove_prefix(std::min(text.size(), item.size() + 1));
    if (!read_item(item, speeds)) {
      throw UsageError(
          "positive numbers for some of ram, link, vram, cpu and gpu, as ram=400,link=50");
    }
  }
  return speeds;
}

}  // namespace synod
