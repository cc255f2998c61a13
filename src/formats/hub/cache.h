// One repository's part of the cache, laid out as huggingface_hub does it:
//
//   models--OWNER--NAME/blobs/HASH               a file's bytes; HASH.incomplete until checked
//   models--OWNER--NAME/snapshots/COMMIT/PATH    a relative link to a blob
//   models--OWNER--NAME/refs/main                the commit in use
//   .locks/models--OWNER--NAME/HASH.lock         held with flock by whoever downloads the blob
#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "formats/hub.h"

namespace synod::hub {

// A model whose weights are all in a snapshot.
struct CachedModel {
  Variant variant;
  std::string commit;
  std::filesystem::path path;  // for `open_checkpoint`
  std::string lacks;           // a side file that another client did not download
};

class Cache {
 public:
  explicit Cache(const std::string& repository);

  std::filesystem::path blobs() const { return folder_ / "blobs"; }
  // These throw an Error unless the file's hash is one.
  std::filesystem::path blob(const File& file) const;
  std::filesystem::path partial(const File& file) const;
  std::filesystem::path lock(const File& file) const;

  // Whether the file needs no download.
  bool holds(const std::string& commit, const File& file) const;

  // Puts a variant whose files are all held into the commit's snapshot. Returns its path.
  std::filesystem::path add(const std::string& commit, const Variant& variant) const;
  void set_main(const std::string& commit) const;

  // Those of the commit in use come first, then those of earlier ones, newest first.
  std::vector<CachedModel> models() const;

 private:
  std::filesystem::path snapshot(const std::string& commit) const;
  std::vector<std::string> commits() const;
  std::string lacking_file(const std::string& commit, const Variant& variant) const;
  void link(const std::string& commit, const File& file) const;

  std::string repository_;
  std::filesystem::path folder_;
};

}  // namespace synod::hub
