#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/token.h"

namespace synod {

class Checkpoint;

// A range of bytes in a text.
struct TextRange {
  size_t begin = 0;
  size_t end = 0;
};

// What a checkpoint says about its special tokens.
struct SpecialTokens {
  std::optional<Token> bos;
  std::optional<Token> eos;
  bool add_bos = false;     // whether a raw prompt starts with `bos`
  std::vector<Token> stop;  // every token that ends a reply
};

// Text to tokens and back. Safe to share between threads.
class Tokenizer {
 public:
  virtual ~Tokenizer() = default;

  // Recognises special tokens and adds none. A special token whose spelling overlaps one of the
  // sorted, disjoint `literal` ranges is encoded as ordinary text.
  virtual std::vector<Token> encode(std::string_view text,
                                    std::span<const TextRange> literal = {}) const = 0;

  // The bytes that a token stands for, which may be part of a character. Empty for an id that the
  // vocabulary lacks: models pad theirs.
  virtual std::string_view bytes(Token token) const = 0;
  // Whether it is a marker, such as the end of a turn, that a reply does not show.
  virtual bool is_control(Token token) const = 0;
  virtual int size() const = 0;
  virtual const SpecialTokens& special() const = 0;
  // Whether `encode` puts a space before a text, as SentencePiece does.
  virtual bool adds_leading_space() const { return false; }
};

// From tokenizer.json, tiktoken.model or GGUF metadata. Throws a ModelError.
std::unique_ptr<Tokenizer> load_tokenizer(const Checkpoint& checkpoint);

// From a folder's tokenizer files alone: it needs neither weights nor config.json.
std::unique_ptr<Tokenizer> load_tokenizer(const std::filesystem::path& folder);

}  // namespace synod
