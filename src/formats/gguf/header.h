// The start of one GGUF file: its metadata, and where its tensors lie.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "formats/settings.h"
#include "formats/source.h"

namespace synod::gguf {

struct Entry {
  std::string name;
  std::vector<int64_t> shape;  // outermost first
  uint32_t type = 0;
  uint64_t offset = 0;  // from the start of the file; not yet checked against its size
};

struct Header {
  Settings metadata;
  std::vector<Entry> tensors;
};

Header read_header(SourceFile& file);

}  // namespace synod::gguf
