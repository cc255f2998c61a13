#include "jinja/text.h"

#include <algorithm>
#include <cstring>

#include "jinja/budget.h"

namespace synod::jinja {

struct Text::Buffer {
  struct Run {
    uint32_t end;
    Origin origin;
  };

  explicit Buffer(size_t room) : capacity(room) {
    charge.add(sizeof(Buffer) + room);
    bytes = std::make_unique_for_overwrite<char[]>(room);
  }

  Charge charge;
  std::unique_ptr<char[]> bytes;
  size_t capacity;
  uint32_t size = 0;
  bool ascii = true;
  std::vector<Run> runs;  // they cover every byte
};

Text::Text() = default;
Text::Text(const Text&) = default;
Text& Text::operator=(const Text&) = default;
Text::~Text() = default;

Text::Text(Text&& other) noexcept
    : buffer_(std::move(other.buffer_)),
      begin_(other.begin_),
      size_(std::exchange(other.size_, 0)) {}

Text& Text::operator=(Text&& other) noexcept {
  buffer_ = std::move(other.buffer_);
  begin_ = other.begin_;
  size_ = std::exchange(other.size_, 0);
  return *this;
}

Text::Text(std::string_view bytes, Origin origin) {
  if (bytes.empty()) return;
  check_text_size(bytes.size());
  buffer_ = std::make_shared<Buffer>(bytes.size());
  write(bytes, origin);
}

std::string_view Text::view() const {
  return empty() ? std::string_view("") : std::string_view(buffer_->bytes.get() + begin_, size_);
}

bool Text::known_ascii() const { return empty() || buffer_->ascii; }

// `visit` may append to the same buffer, so no iterator is held across it.
template <class Visit>
void Text::visit_pieces(Visit visit) const {
  if (empty()) return;
  const auto& runs = buffer_->runs;
  const auto is_before = [this](const Buffer::Run& run) { return run.end <= begin_; };
  size_t index = std::partition_point(runs.begin(), runs.end(), is_before) - runs.begin();
  const uint32_t end = begin_ + size_;
  for (uint32_t at = begin_; at < end; ++index) {
    const uint32_t stop = std::min(runs[index].end, end);
    visit(Piece{{buffer_->bytes.get() + at, stop - at}, runs[index].origin});
    at = stop;
  }
}

std::vector<Text::Piece> Text::pieces() const {
  std::vector<Piece> result;
  visit_pieces([&](Piece piece) { result.push_back(piece); });
  spend(result.size());
  return result;
}

Text Text::sub(size_t begin, size_t end) const {
  end = std::min(end, size());
  if (begin >= end) return {};
  Text part = *this;
  part.begin_ += static_cast<uint32_t>(begin);
  part.size_ = static_cast<uint32_t>(end - begin);
  return part;
}

Text& Text::append(const Text& other) {
  check_text_size(size() + other.size());
  if (other.empty()) return *this;
  if (empty()) return *this = other;
  if (!has_room(other.size())) *this = with_room(other.size());
  other.visit_pieces([this](Piece piece) { write(piece.bytes, piece.origin); });
  return *this;
}

Text& Text::append(std::string_view bytes, Origin origin) {
  check_text_size(size() + bytes.size());
  if (bytes.empty()) return *this;
  if (has_room(bytes.size())) {
    write(bytes, origin);
    return *this;
  }
  Text grown = with_room(bytes.size());
  grown.write(bytes, origin);  // before the old buffer goes, since `bytes` may lie in it
  return *this = std::move(grown);
}

bool Text::has_room(size_t bytes) const {
  return buffer_ && begin_ + size_ == buffer_->size && bytes <= buffer_->capacity - buffer_->size;
}

Text Text::with_room(size_t bytes) const {
  Text grown;
  grown.buffer_ = std::make_shared<Buffer>((size() + bytes) * 3 / 2 + 32);
  visit_pieces([&](Piece piece) { grown.write(piece.bytes, piece.origin); });
  return grown;
}

void Text::write(std::string_view bytes, Origin origin) {
  spend_copying(bytes.size());
  Buffer& buffer = *buffer_;
  if (buffer.runs.empty() || buffer.runs.back().origin != origin) {
    buffer.charge.add(2 * sizeof(Buffer::Run));
    buffer.runs.push_back({buffer.size, origin});
  }
  std::memcpy(buffer.bytes.get() + buffer.size, bytes.data(), bytes.size());
  buffer.ascii =
      buffer.ascii && std::ranges::all_of(bytes, [](unsigned char byte) { return byte < 0x80; });
  buffer.size += static_cast<uint32_t>(bytes.size());
  buffer.runs.back().end = buffer.size;
  size_ += static_cast<uint32_t>(bytes.size());
}

}  // namespace synod::jinja
