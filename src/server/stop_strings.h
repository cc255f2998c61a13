#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace synod {

// Finds the stop string that a text completes first, however the text is cut into pieces.
class StopStrings {
 public:
  explicit StopStrings(std::vector<std::string> stops);

  // The text that is now known to come before any stop string. Nothing may follow a match.
  std::string feed(std::string_view text);
  // What was held back as the possible start of one.
  std::string flush();
  const std::optional<std::string>& match() const { return match_; }

 private:
  std::vector<std::string> stops_;
  std::string held_;
  std::optional<std::string> match_;
};

}  // namespace synod
