#include "server/stop_strings.h"

#include <algorithm>
#include <utility>

namespace synod {

StopStrings::StopStrings(std::vector<std::string> stops) : stops_(std::move(stops)) {
  std::erase(stops_, "");
}

std::string StopStrings::feed(std::string_view text) {
  held_ += text;
  std::pair first{std::string::npos, std::string::npos};  // its end, then its start
  for (const std::string& stop : stops_) {
    const size_t at = held_.find(stop);
    if (at != std::string::npos) first = std::min(first, {at + stop.size(), at});
  }
  if (const auto [end, begin] = first; end != std::string::npos) {
    match_ = held_.substr(begin, end - begin);
    return flush().substr(0, begin);
  }

  size_t safe = 0;
  const auto may_start_here = [&](const std::string& stop) {
    return stop.starts_with(std::string_view(held_).substr(safe));
  };
  while (safe < held_.size() && std::ranges::none_of(stops_, may_start_here)) ++safe;
  std::string result = held_.substr(0, safe);
  held_.erase(0, safe);
  return result;
}

std::string StopStrings::flush() { return std::exchange(held_, {}); }

}  // namespace synod
