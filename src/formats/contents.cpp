#include "formats/contents.h"

#include <algorithm>
#include <unordered_map>

#include "quant/stored_matrix.h"

namespace synod {
namespace {

class OpenCheckpoint : public Checkpoint {
 public:
  explicit OpenCheckpoint(Contents contents) : contents_(std::move(contents)) {
    by_name_.reserve(contents_.tensors.size());
    for (const StoredTensor& tensor : contents_.tensors) {
      const auto [first, added] = by_name_.emplace(tensor.name, &tensor);
      if (!added) {
        throw ModelError("{}: tensor '{}' is stored twice; the other copy is in {}.", tensor.file,
                         tensor.name, first->second->file);
      }
    }
  }

  Container container() const override { return contents_.container; }
  const std::string& location() const override { return contents_.location; }
  std::string architecture() const override { return contents_.architecture; }
  const Settings& metadata() const override { return contents_.metadata; }
  const Settings& settings() const override { return contents_.settings; }
  std::span<const StoredTensor> tensors() const override { return contents_.tensors; }

  const StoredTensor* find(std::string_view name) const override {
    const auto found = by_name_.find(name);
    return found == by_name_.end() ? nullptr : found->second;
  }

  std::optional<std::filesystem::path> side_file(std::string_view name) const override {
    const Source& source = *contents_.source;
    if (container() == Container::gguf || !source.is_local() || !source.has(name)) return {};
    const auto file = source.open(name);
    // Whether it may be empty is for its reader to say.
    if (file->size() > 0) refuse_placeholder(file->head(kPlaceholderBytes), file->path());
    return file->path();
  }

  Totals totals() const override {
    Totals sum = {.files = std::ssize(contents_.shards), .tensors = contents_.stored_tensors};
    for (const auto& shard : contents_.shards) sum.bytes += shard->size();
    return sum;
  }

 private:
  Contents contents_;
  std::unordered_map<std::string_view, const StoredTensor*> by_name_;
};

}  // namespace

std::shared_ptr<const Checkpoint> make_checkpoint(Contents contents) {
  return std::make_shared<OpenCheckpoint>(std::move(contents));
}

std::string format_shape(std::span<const int64_t> shape) {
  std::string text;
  for (const int64_t size : shape) text += (text.empty() ? "" : ", ") + std::to_string(size);
  return "[" + text + "]";
}

int64_t count_values(std::span<const int64_t> shape, std::string_view tensor,
                     const SourceFile& file) {
  int64_t product = 1;  // zeros aside, which must not hide the other sizes
  for (const int64_t size : shape) {
    if (size < 0 || size > kMaxFileNumber / product) {
      throw ModelError(
          "{}: tensor '{}' has the impossible shape {}. The file is damaged: download it again.",
          file.path(), tensor, format_shape(shape));
    }
    product *= std::max<int64_t>(size, 1);
  }
  return std::ranges::count(shape, 0) > 0 ? 0 : product;
}

quant::Matrix as_matrix(const quant::Format* format, std::span<const int64_t> shape,
                        const std::byte* data, const std::byte* scales) {
  const int64_t cols = shape.empty() ? 1 : shape.back();
  int64_t rows = 1;
  for (size_t i = 0; i + 1 < shape.size(); ++i) rows *= shape[i];
  if (!format) return {.rows = rows, .cols = cols, .data = data};
  return quant::stored_matrix(*format, rows, cols, data, scales);
}

void check_extents(std::vector<Extent> extents, const SourceFile& file) {
  std::ranges::sort(extents, {}, &Extent::begin);
  const Extent* previous = nullptr;
  for (const Extent& extent : extents) {
    if (extent.end > file.size()) {
      throw ModelError(
          "{}: tensor '{}' ends at byte {}, but the file has {} bytes. It looks truncated: "
          "download it again.",
          file.path(), extent.tensor, extent.end, file.size());
    }
    if (extent.begin == extent.end) continue;
    if (previous && previous->end > extent.begin) {
      throw ModelError("{}: tensors '{}' and '{}' overlap. The file is damaged: download it again.",
                       file.path(), previous->tensor, extent.tensor);
    }
    previous = &extent;
  }
}

}  // namespace synod
