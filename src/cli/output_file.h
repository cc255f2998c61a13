#pragma once

#include <cstddef>
#include <cstdio>
#include <filesystem>
#include <span>

namespace synod {

// A file that appears whole or not at all: until `finish`, one that was at its path stays. A
// device, pipe or link is written in place. Each failure throws an Error that names the path.
class OutputFile {
 public:
  explicit OutputFile(const std::filesystem::path& path);
  ~OutputFile();
  OutputFile(const OutputFile&) = delete;
  OutputFile& operator=(const OutputFile&) = delete;

  void write(std::span<const std::byte> bytes);
  void finish();

 private:
  [[noreturn]] void fail() const;

  std::filesystem::path path_;
  std::filesystem::path draft_;  // empty if there is none
  FILE* file_ = nullptr;
};

}  // namespace synod
