// The two kinds of JSON that list tensors: a shard's header, and a folder's index.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "formats/source.h"

namespace synod::safetensors {

// A tensor as a shard stores it.
struct Piece {
  std::string name;
  std::string_view type;  // "BF16", "F8_E4M3"; lives for ever
  std::vector<int64_t> shape;
  const SourceFile* file = nullptr;
  uint64_t offset = 0;  // from the start of the file
  uint64_t bytes = 0;

  const std::byte* data() const { return file->data() ? file->data() + offset : nullptr; }
};

// Each piece's size agrees with its shape, and it lies inside the file.
std::vector<Piece> read_header(SourceFile& file);

// The names of each shard's tensors, by the shard's name.
using Index = std::map<std::string, std::vector<std::string>>;

Index parse_index(std::string bytes, const std::string& path);

}  // namespace synod::safetensors
