#include "server/page.h"

#include "server/router.h"

namespace synod {
namespace {

// Should a model's text ever reach the page as markup, it could neither run nor send anything.
constexpr const char* kPolicy =
    "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; "
    "img-src 'self' data: blob:; font-src 'self'; manifest-src 'self'; base-uri 'none'; "
    "form-action 'none'; frame-ancestors 'none'";

std::string_view content_type(std::string_view path) {
  static constexpr std::pair<std::string_view, std::string_view> kTypes[] = {
      {".html", "text/html; charset=utf-8"},
      {".css", "text/css; charset=utf-8"},
      {".js", "text/javascript; charset=utf-8"},
      {".json", "application/json"},
      {".svg", "image/svg+xml"},
      {".png", "image/png"},
      {".ico", "image/x-icon"},
  };
  for (const auto& [ending, type] : kTypes) {
    if (path.ends_with(ending)) return type;
  }
  return "application/octet-stream";
}

}  // namespace

void add_page_routes(Router& router) {
  for (const EmbeddedFile& file : web_files()) {
    const auto send = [file](Exchange& exchange, Service&) {
      exchange.add_header("Content-Security-Policy", kPolicy);
      exchange.add_header("Referrer-Policy", "no-referrer");
      exchange.respond(200, content_type(file.path), file.bytes);
    };
    router.add({"GET", fmt::format("/{}", file.path), send, {}, false});
    if (file.path == "index.html") router.add({"GET", "/", send, {}, false});
  }
}

}  // namespace synod
