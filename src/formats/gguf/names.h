// What the names of GGUF files tell: which belong together, and how they are quantized.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace synod::gguf {

// STEM-00002-of-00005.gguf
struct SplitName {
  std::string stem;
  int count = 0;

  std::string shard(int index) const;  // counts from zero
};

std::optional<SplitName> parse_split_name(std::string_view name);

struct NamedModel {
  std::string stem;                // its path, without the shard number and ".gguf"
  std::string quant;               // "Q4_0", "UD-Q2_K_XL"; empty if the name has none
  std::vector<std::string> files;  // those that are there, in order
  int shards = 1;                  // how many there should be
};

// The language models among some files. Projectors and importance matrices are left out.
std::vector<NamedModel> group_files(std::span<const std::string> names);

}  // namespace synod::gguf
