// The bytes behind a URL in a request.
#pragma once

#include <string>
#include <string_view>

#include "media/rules.h"

namespace synod::media {

// A data URL or bare base64, or a file: or http(s): URL that `sources` allows. Throws an Error
// that never quotes it.
std::string read_url(std::string_view url, const Sources& sources);

// For read_url. Every redirect must lead to one of `hosts` too.
std::string fetch(std::string url, const std::vector<std::string>& hosts);

}  // namespace synod::media
