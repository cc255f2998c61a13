#pragma once

#include <cstdint>
#include <memory>
#include <string_view>
#include <vector>

namespace synod::jinja {

// Where a byte came from. The caller numbers its own inputs, from 1.
using Origin = uint32_t;
inline constexpr Origin kFromTemplate = 0;

// A UTF-8 string in which every byte remembers its origin.
//
// It is a view of a shared buffer that only grows at its end and never moves. So copies and
// substrings cost nothing, and `out = out + more` in a loop is linear. A constructed Text has no
// room to grow in place, so threads may share it; one that was appended to belongs to its thread.
class Text {
 public:
  struct Piece {
    std::string_view bytes;
    Origin origin;
  };

  Text();
  explicit Text(std::string_view bytes, Origin origin = kFromTemplate);
  Text(const Text&);
  Text(Text&&) noexcept;
  Text& operator=(const Text&);
  Text& operator=(Text&&) noexcept;
  ~Text();

  std::string_view view() const;
  size_t size() const { return size_; }
  bool empty() const { return size_ == 0; }
  // True if each byte is known to be one character. Takes no time.
  bool known_ascii() const;
  // The whole text in order, cut where its origin changes.
  std::vector<Piece> pieces() const;

  // Bytes `begin` to `end`, or to the end of the text.
  Text sub(size_t begin, size_t end = SIZE_MAX) const;

  Text& append(const Text& other);
  Text& append(std::string_view bytes, Origin origin = kFromTemplate);

 private:
  struct Buffer;

  template <class Visit>
  void visit_pieces(Visit visit) const;
  bool has_room(size_t bytes) const;
  Text with_room(size_t bytes) const;
  void write(std::string_view bytes, Origin origin);

  std::shared_ptr<Buffer> buffer_;
  uint32_t begin_ = 0;
  uint32_t size_ = 0;
};

}  // namespace synod::jinja
