// JSON that keeps its key order. Source files that look inside a value include
// <nlohmann/json.hpp> themselves; it is slow to compile, so headers do not.
#pragma once

#include <nlohmann/json_fwd.hpp>

#include <filesystem>
#include <string_view>

namespace synod {

using Json = nlohmann::ordered_json;

// Arrays and objects nested deeper than this are refused, so that code may recurse over a value.
inline constexpr int kMaxJsonDepth = 256;

// Throws an Error that names `origin` (a file, usually), the line and the column. Time is linear
// in the text, for objects with many keys too.
Json parse_json(std::string_view text, std::string_view origin);

// A JSON file in any encoding that `read_text_file` takes.
Json read_json_file(const std::filesystem::path& path);

}  // namespace synod
