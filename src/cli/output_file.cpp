#include "cli/output_file.h"

#include <unistd.h>

#include <cerrno>
#include <cstring>
#include <utility>

#include "base/error.h"

namespace synod {

OutputFile::OutputFile(const std::filesystem::path& path) : path_(path) {
  const auto status = std::filesystem::symlink_status(path);
  if (!std::filesystem::exists(status) || std::filesystem::is_regular_file(status)) {
    draft_ = fmt::format("{}.{}.part", path.string(), getpid());
  }
  file_ = std::fopen((draft_.empty() ? path_ : draft_).c_str(), "wb");
  if (file_ == nullptr) fail();
}

OutputFile::~OutputFile() {
  if (file_ != nullptr) std::fclose(file_);
  if (!draft_.empty()) std::remove(draft_.c_str());
}

void OutputFile::write(std::span<const std::byte> bytes) {
  if (std::fwrite(bytes.data(), 1, bytes.size(), file_) != bytes.size()) fail();
}

void OutputFile::finish() {
  if (std::fclose(std::exchange(file_, nullptr)) != 0) fail();
  if (!draft_.empty() && std::rename(draft_.c_str(), path_.c_str()) != 0) fail();
  draft_.clear();
}

void OutputFile::fail() const {
  const char* cause = std::strerror(errno);
  throw Error("{}: cannot write it: {}.", path_.string(), cause);
}

}  // namespace synod
