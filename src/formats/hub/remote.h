// One revision of a repository, as the hub's API describes it.
#pragma once

#include <map>
#include <memory>
#include <string>

#include "formats/hub.h"
#include "formats/source.h"

namespace synod::hub {

bool is_hex(std::string_view text, size_t digits);

std::string file_url(std::string_view repository, std::string_view commit, std::string_view path);

// Its files are read by range, and only as far as asked.
class RemoteSource : public Source {
 public:
  // An empty commit means the newest of the main branch.
  RemoteSource(std::string repository, std::string commit);

  const std::string& commit() const { return commit_; }
  const File& file(std::string_view name) const;

  const std::string& location() const override { return repository_; }
  std::string path(std::string_view name) const override;
  bool is_local() const override { return false; }
  bool has(std::string_view name) const override { return files_.contains(name); }
  std::vector<std::string> list() const override;
  std::unique_ptr<SourceFile> open(std::string_view name) const override;

 private:
  void read_tree();

  std::string repository_;
  std::string commit_;
  std::map<std::string, File, std::less<>> files_;
  // The index, 20 MB for Kimi, is needed both to list variants and to open one.
  std::shared_ptr<std::string> index_ = std::make_shared<std::string>();
};

}  // namespace synod::hub
