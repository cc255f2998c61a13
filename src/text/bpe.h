// Byte-pair encoding of one word. The three kinds differ in which neighbours join first.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "text/merger.h"
#include "text/piece_index.h"

namespace synod {

class Bpe {
 public:
  virtual ~Bpe() = default;
  // Appends the word's tokens. `merger` is working memory.
  virtual void encode(std::string_view word, Merger& merger, std::vector<Token>& tokens) const = 0;
};

// tiktoken's: the pair that spells the lowest id. A word that is a token stays whole. `pieces` are
// plain bytes; throws an Error unless each single byte is among them.
std::unique_ptr<Bpe> make_rank_bpe(PieceIndex pieces);

// SentencePiece's: the pair that spells the piece with the highest score. A character that no piece
// covers becomes its `<0x..>` pieces, or else `unknown`.
std::unique_ptr<Bpe> make_score_bpe(PieceIndex pieces, std::span<const double> scores,
                                    std::optional<Token> unknown);

// The tokenizers library's: the pair that comes first in a list.
class ListBpe : public Bpe {
 public:
  struct Options {
    bool byte_level = false;       // starts from bytes, spelt in GPT-2's alphabet, not characters
    bool whole_words = false;      // a word that is a token stays whole
    bool byte_fallback = false;    // a character that is no token becomes `<0x..>` pieces
    std::optional<Token> unknown;  // failing that it becomes this, or is dropped
    bool fuse_unknown = false;     // a run of such characters becomes one token
  };

  // `reserved` flags the tokens that ordinary text must never add up to.
  ListBpe(PieceIndex pieces, std::vector<bool> reserved, Options options);

  // Extends the list. Throws an Error if either piece or their sum is no token.
  void add_merge(std::string_view left, std::string_view right);
  void add_merge(std::string_view left_space_right);

  void encode(std::string_view word, Merger& merger, std::vector<Token>& tokens) const override;

 private:
  void start(std::string_view word, Merger& merger) const;

  PieceIndex pieces_;
  std::vector<bool> reserved_;
  Options options_;
  std::vector<std::optional<Token>> byte_tokens_;
  std::unordered_map<uint64_t, Merge> merges_;  // by both tokens
  uint32_t next_rank_ = 0;
};

}  // namespace synod
