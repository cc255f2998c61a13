#include "formats/hub/cache.h"

#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <fstream>
#include <set>

#include "base/log.h"
#include "formats/hub/environment.h"
#include "formats/hub/remote.h"
#include "formats/hub/variants.h"

namespace synod::hub {
namespace {

namespace fs = std::filesystem;

constexpr int kMaxFolderDepth = 8;

bool has_hash(const File& file) { return is_hex(file.hash, 64) || is_hex(file.hash, 40); }

bool has_size(const fs::path& path, uint64_t size) {
  std::error_code ignored;
  return fs::file_size(path, ignored) == size;
}

bool is_there(const fs::path& path) {
  std::error_code ignored;
  return fs::exists(path, ignored);
}

// Empty if there is no such ref.
std::string read_ref(const fs::path& path) {
  std::string commit;
  std::ifstream(path) >> commit;
  return commit;
}

// A name beside `path` to prepare its replacement under.
fs::path scratch_name(const fs::path& path) {
  return path.parent_path() / fmt::format(".synod-{}.tmp", getpid());
}

fs::path model_path(const fs::path& snapshot, const Variant& variant) {
  return variant.entry.empty() ? snapshot : snapshot / variant.entry;
}

}  // namespace

Cache::Cache(const std::string& repository) : repository_(repository) {
  std::string name = "models--" + repository;
  folder_ = cache_root() / name.replace(name.find('/'), 1, "--");
}

fs::path Cache::blob(const File& file) const {
  if (!has_hash(file)) {
    throw Error("{}/{}: the hub gives no valid hash for this file, so it cannot be checked.",
                repository_, file.path);
  }
  return blobs() / file.hash;
}

fs::path Cache::partial(const File& file) const { return blob(file) += ".incomplete"; }

fs::path Cache::lock(const File& file) const {
  return folder_.parent_path() / ".locks" / folder_.filename() / blob(file).filename() += ".lock";
}

fs::path Cache::snapshot(const std::string& commit) const { return folder_ / "snapshots" / commit; }

bool Cache::holds(const std::string& commit, const File& file) const {
  if (!has_hash(file)) return false;  // missing from the repository, or hidden behind its gate
  return has_size(blob(file), file.size) || has_size(snapshot(commit) / file.path, file.size);
}

void Cache::link(const std::string& commit, const File& file) const {
  const fs::path path = snapshot(commit) / file.path;
  if (has_size(path, file.size)) return;
  fs::create_directories(path.parent_path());
  const fs::path scratch = scratch_name(path);
  fs::remove(scratch);
  std::error_code no_links;
  fs::create_symlink(blob(file).lexically_relative(path.parent_path()), scratch, no_links);
  // On exFAT and some network drives the snapshot holds the bytes, as with huggingface_hub.
  fs::rename(no_links ? blob(file) : scratch, path);
}

// Side files are linked before weights, so a snapshot never looks whole before it is.
fs::path Cache::add(const std::string& commit, const Variant& variant) const {
  for (const File& file : variant.files) link(commit, file);
  return model_path(snapshot(commit), variant);
}

void Cache::set_main(const std::string& commit) const {
  const fs::path ref = folder_ / "refs" / "main";
  if (read_ref(ref) == commit) return;
  fs::create_directories(ref.parent_path());
  const fs::path scratch = scratch_name(ref.parent_path());  // every file in refs is a ref
  if (!(std::ofstream(scratch) << commit << std::flush)) {
    throw fs::filesystem_error("write", scratch, {errno, std::generic_category()});
  }
  fs::rename(scratch, ref);
}

// Fetching any other file moves refs/main on, and that must not lose the models under earlier
// commits. A commit that another branch or tag names is not an earlier main.
std::vector<std::string> Cache::commits() const {
  const std::string current = read_ref(folder_ / "refs" / "main");
  std::error_code error;
  std::set<std::string> named;
  for (fs::recursive_directory_iterator ref(folder_ / "refs", error), end; !error && ref != end;
       ref.increment(error)) {
    named.insert(read_ref(ref->path()));
  }
  std::vector<std::pair<fs::file_time_type, std::string>> earlier;
  for (fs::directory_iterator entry(folder_ / "snapshots", error), end; !error && entry != end;
       entry.increment(error)) {
    const std::string commit = entry->path().filename();
    if (!named.contains(commit)) earlier.emplace_back(entry->last_write_time(error), commit);
  }
  std::ranges::sort(earlier, std::greater());
  std::vector<std::string> result;
  if (is_hex(current, 40)) result.push_back(current);
  for (const auto& entry : earlier) result.push_back(entry.second);
  return result;
}

// Recent versions of huggingface_hub record a commit's files. Without that, a tokenizer is the sign
// that more than the weights were asked for.
std::string Cache::lacking_file(const std::string& commit, const Variant& variant) const {
  if (variant.container == Container::gguf) return {};
  const fs::path folder = snapshot(commit);
  const fs::path tree = folder_ / "trees" / (commit + ".json");
  const Settings listed = is_there(tree) ? read_settings(tree).section("files") : Settings();
  for (const std::string_view name : side_files()) {
    std::error_code ignored;
    const bool expected = listed.has(name) || fs::is_symlink(folder / name, ignored);
    if (expected && !is_there(folder / name)) return std::string(name);
  }
  return has_tokenizer(variant) ? "" : "a tokenizer";
}

std::vector<CachedModel> Cache::models() const {
  std::vector<CachedModel> found;
  for (const std::string& commit : commits()) {
    try {
      const auto source = folder_source(snapshot(commit), kMaxFolderDepth);
      for (const Variant& variant : find_variants(*source)) {
        const auto held = [&](const File& file) { return source->has(file.path); };
        if (!std::ranges::all_of(variant.files, held)) continue;
        found.push_back({variant, commit, model_path(snapshot(commit), variant),
                         lacking_file(commit, variant)});
      }
    } catch (const ModelError& error) {
      log::debug("Passing over a snapshot: {}", error.what());
    }
  }
  return found;
}

}  // namespace synod::hub
