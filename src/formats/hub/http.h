// Requests to the hub, with its token, retries and a limit on silence. Threads may call these at
// once. They throw an Error that starts with `subject` and says what to do.
#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>

namespace synod::hub {

struct Page {
  std::string body;
  std::string next;  // the address of the page that follows, if any
};

Page get_page(const std::string& url, std::string_view subject);

using Sink = std::function<void(std::string_view bytes)>;

// Hands on bytes [begin, end) in order, each once: a broken transfer resumes where it stopped.
void get_range(const std::string& url, uint64_t begin, uint64_t end, std::string_view subject,
               const Sink& sink);

// Percent-encodes all but the slashes.
std::string escape_path(std::string_view path);

}  // namespace synod::hub
