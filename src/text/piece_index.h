#pragma once

#include <bit>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/error.h"
#include "base/token.h"

namespace synod {

// Spellings to tokens. A flat hash table: it fills and answers several times faster than the
// standard one, and both loading and merging spend their time here.
class PieceIndex {
 public:
  // Holds at most `capacity` pieces.
  explicit PieceIndex(size_t capacity) : slots_(std::bit_ceil(2 * capacity + 1)) {}

  // Returns false, and keeps the earlier token, if the spelling is there already.
  bool insert(std::string_view spelling, Token token) {
    Slot& slot = slots_[place(spelling)];
    if (slot.token != kFree) return false;
    SYNOD_CHECK(2 * ++count_ < slots_.size());
    slot = {spellings_.size(), static_cast<uint32_t>(spelling.size()), token};
    spellings_ += spelling;
    return true;
  }

  std::optional<Token> find(std::string_view spelling) const {
    const Token token = slots_[place(spelling)].token;
    return token == kFree ? std::nullopt : std::optional(token);
  }

 private:
  static constexpr Token kFree = -1;

  struct Slot {
    size_t offset = 0;  // in `spellings_`
    uint32_t size = 0;
    Token token = kFree;
  };

  // The slot that holds the spelling, or the free one where it would go.
  size_t place(std::string_view spelling) const {
    for (size_t hash = std::hash<std::string_view>()(spelling);; ++hash) {
      const size_t index = hash & (slots_.size() - 1);
      const Slot& slot = slots_[index];
      if (slot.token == kFree ||
          std::string_view(spellings_.data() + slot.offset, slot.size) == spelling) {
        return index;
      }
    }
  }

  std::vector<Slot> slots_;
  std::string spellings_;
  size_t count_ = 0;
};

}  // namespace synod
