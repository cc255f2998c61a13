// The chat page: the files of web/, which the build embeds.
#pragma once

#include <string_view>
#include <vector>

namespace synod {

class Router;

struct EmbeddedFile {
  std::string_view path;  // within web/
  std::string_view bytes;
};

// Defined in a source file that cmake/embed.cmake writes.
std::vector<EmbeddedFile> web_files();

void add_page_routes(Router& router);

}  // namespace synod
