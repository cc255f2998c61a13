#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <utility>

namespace synod::media {

// The most that is read into memory, from a file or from the network.
inline constexpr uint64_t kMostFileBytes = uint64_t{1} << 30;

// An open file or pipe. Unlike those of base/, its errors leave out the path.
class File {
 public:
  // Takes a descriptor, or throws an Error for errno if it is -1.
  explicit File(int descriptor);
  static File open(const std::string& path);
  // One that lives in memory and has no name.
  static File holding(std::string_view bytes);
  ~File();
  File(File&& other) noexcept : descriptor_(std::exchange(other.descriptor_, -1)) {}
  File& operator=(File&&) = delete;

  int descriptor() const { return descriptor_; }
  bool is_regular() const;
  // From where it stands.
  std::string read_all() const;
  // Its first bytes, or fewer. Not for pipes.
  std::string start(size_t count) const;

 private:
  int descriptor_;
};

}  // namespace synod::media
