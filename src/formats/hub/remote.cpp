#include "formats/hub/remote.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <set>

#include "base/log.h"
#include "formats/contents.h"
#include "formats/hub/environment.h"
#include "formats/hub/http.h"
#include "formats/safetensors/safetensors.h"

namespace synod::hub {
namespace {

class RemoteFile : public SourceFile {
 public:
  RemoteFile(std::string url, std::string path, uint64_t size, std::shared_ptr<std::string> head)
      : url_(std::move(url)), path_(std::move(path)), size_(size), head_(std::move(head)) {}

  const std::string& path() const override { return path_; }
  uint64_t size() const override { return size_; }
  const std::byte* data() const override { return nullptr; }

  // A GGUF header does not say how long it is, so each request reads further ahead.
  std::string_view head(uint64_t count) override {
    constexpr uint64_t kFirstRequest = 8192;
    const uint64_t held = head_->size();
    if (count > held) {
      const uint64_t end = std::min(size_, std::max({count, kFirstRequest, 4 * held}));
      get_range(url_, held, end, path_, [&](std::string_view bytes) { *head_ += bytes; });
    }
    return *head_;
  }

 private:
  std::string url_;
  std::string path_;
  uint64_t size_;
  std::shared_ptr<std::string> head_;
};

[[noreturn]] void unexpected(std::string_view repository, std::string_view what) {
  throw Error("{}: the hub's answer is not {}. Check HF_ENDPOINT, and any proxy.", repository,
              what);
}

Json parse_answer(const Page& page) {
  try {
    return parse_json(page.body, "");
  } catch (const Error&) {
    return nullptr;  // the caller says what it expected
  }
}

std::string newest_commit(const std::string& repository) {
  const std::string url = fmt::format("{}/api/models/{}/revision/main", endpoint(), repository);
  const Settings model(parse_answer(get_page(url, repository)), url);
  const Json* sha = model.find("sha");
  if (!sha || !sha->is_string() || !is_hex(model.text("sha"), 40)) {
    unexpected(repository, "a model's description");
  }
  return model.text("sha");
}

}  // namespace

bool is_hex(std::string_view text, size_t digits) {
  return text.size() == digits && text.find_first_not_of("0123456789abcdef") == std::string::npos;
}

std::string file_url(std::string_view repository, std::string_view commit, std::string_view path) {
  return fmt::format("{}/{}/resolve/{}/{}", endpoint(), repository, commit, escape_path(path));
}

RemoteSource::RemoteSource(std::string repository, std::string commit)
    : repository_(std::move(repository)),
      commit_(commit.empty() ? newest_commit(repository_) : std::move(commit)) {
  read_tree();
}

void RemoteSource::read_tree() {
  std::set<std::string> visited;
  std::string url =
      fmt::format("{}/api/models/{}/tree/{}?recursive=true", endpoint(), repository_, commit_);
  while (!url.empty()) {
    const Page page = get_page(url, repository_);
    Json entries = parse_answer(page);
    if (!entries.is_array() || !visited.insert(url).second) {
      unexpected(repository_, "a list of files");
    }
    for (Json& value : entries) {
      const Settings entry(std::move(value), url);
      if (entry.text("type") != "file") continue;
      const int64_t size = entry.integer(entry.has("lfs.size") ? "lfs.size" : "size");
      if (size < 0 || size > kMaxFileNumber) unexpected(repository_, "a list of files");
      const std::string name = entry.text("path");
      if (!is_inner_path(name)) {
        log::warning("{}: ignoring {}, which is no name for a file inside a repository.",
                     repository_, entry.show("path"));
        continue;
      }
      files_[name] = {.path = name,
                      .size = static_cast<uint64_t>(size),
                      .hash = entry.text(entry.has("lfs") ? "lfs.oid" : "oid")};
    }
    url = page.next;
  }
}

const File& RemoteSource::file(std::string_view name) const {
  if (const auto found = files_.find(name); found != files_.end()) return found->second;
  throw ModelError("{}: the file is missing from the repository, whose upload may be unfinished.",
                   path(name));
}

std::string RemoteSource::path(std::string_view name) const {
  return fmt::format("{}/{}", repository_, name);
}

std::vector<std::string> RemoteSource::list() const {
  std::vector<std::string> names;
  for (const auto& entry : files_) names.push_back(entry.first);
  return names;
}

std::unique_ptr<SourceFile> RemoteSource::open(std::string_view name) const {
  return std::make_unique<RemoteFile>(
      file_url(repository_, commit_, name), path(name), file(name).size,
      name == safetensors::kIndex ? index_ : std::make_shared<std::string>());
}

}  // namespace synod::hub
