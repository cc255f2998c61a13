// The one tokenizer. Each kind of file is read into its parts.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <unordered_map>
#include <vector>

#include "text/added_tokens.h"
#include "text/bpe.h"
#include "text/normalizer.h"
#include "text/pre_tokenizer.h"
#include "text/tokenizer.h"

namespace synod {

struct TokenizerParts {
  std::vector<std::string> bytes;  // by id

  // The steps, in the order in which a text meets them.
  std::vector<AddedToken> added;
  // The sorted offsets at which a text is cut into stretches that are encoded apart.
  std::vector<size_t> (*find_cuts)(std::string_view text) = nullptr;
  std::vector<Normalizer> normalizers;
  std::vector<PreTokenizer> pre_tokenizers;
  std::unique_ptr<Bpe> bpe;

  SpecialTokens special;
  bool adds_leading_space = false;

  // These grow `bytes` as needed. A second added token for one id is ignored.
  void set_bytes(Token id, std::string value);
  void add(AddedToken token);

  const AddedToken* find_added(Token id) const;
  const AddedToken* find_added(std::string_view text) const;
  // By id, whether it is a control token.
  std::vector<bool> control_flags() const;
  void stop_on(Token id);

 private:
  std::unordered_map<Token, size_t> added_by_id_;
};

std::unique_ptr<Tokenizer> make_tokenizer(TokenizerParts parts);

}  // namespace synod
