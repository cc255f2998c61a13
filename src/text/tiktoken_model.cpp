// Kimi's tiktoken.model: a line for each token, with its bytes in base64, a space and its id.
#include <openssl/evp.h>

#include <algorithm>
#include <charconv>

#include "base/error.h"
#include "base/text_file.h"
#include "formats/source.h"
#include "text/kimi.h"
#include "text/readers.h"

namespace synod {
namespace {

// Empty if it is not base64.
std::string from_base64(std::string_view text) {
  const size_t padding = text.size() - std::min(text.find('='), text.size());
  if (text.empty() || text.size() % 4 != 0 || padding > 2) return {};
  std::string bytes(text.size() / 4 * 3, '\0');
  const int size = EVP_DecodeBlock(reinterpret_cast<unsigned char*>(bytes.data()),
                                   reinterpret_cast<const unsigned char*>(text.data()),
                                   static_cast<int>(text.size()));
  bytes.resize(size == std::ssize(bytes) ? size - padding : 0);
  return bytes;
}

void read_ordinary_tokens(std::string_view text, TokenizerParts& parts) {
  const size_t lines = std::ranges::count(text, '\n') + 1;
  PieceIndex pieces(lines);
  parts.bytes.reserve(lines + kimi::kSpecialTokens);
  for (int number = 1; !text.empty(); ++number) {
    std::string_view line = text.substr(0, text.find('\n'));
    text.remove_prefix(std::min(line.size() + 1, text.size()));
    line = line.substr(0, line.find_last_not_of(" \t\r") + 1);
    if (line.empty()) continue;

    const size_t space = std::min(line.find(' '), line.size() - 1);
    std::string bytes = from_base64(line.substr(0, space));
    int64_t id = -1;
    const char* end = line.data() + line.size();
    if (std::from_chars(line.data() + space + 1, end, id).ptr != end || id < 0 || bytes.empty()) {
      throw Error("line {} is not a token in base64 and its id. Download the file again.", number);
    }
    const bool id_taken = id < std::ssize(parts.bytes) && !parts.bytes[id].empty();
    if (id_taken || !pieces.insert(bytes, checked_id(id))) {
      throw Error("line {} repeats a token or an id. Download the file again.", number);
    }
    parts.set_bytes(static_cast<Token>(id), std::move(bytes));
  }
  if (const auto gap = std::ranges::find(parts.bytes, ""); gap != parts.bytes.end()) {
    throw Error("no line has the id {}. Download the file again.", gap - parts.bytes.begin());
  }
  parts.bpe = make_rank_bpe(std::move(pieces));
}

void add_special_tokens(const FolderSettings& folder, TokenizerParts& parts) {
  const auto first = static_cast<Token>(parts.bytes.size());
  const Token end = first + kimi::kSpecialTokens;
  const std::vector<AddedToken> named = folder.added_tokens();
  if (named.empty()) {
    throw Error(
        "its special tokens are named by added_tokens_decoder in tokenizer_config.json, which is "
        "missing. Download that file too.");
  }
  for (const AddedToken& token : named) {
    if (token.id < first || token.id >= end) {
      throw Error(
          "it has {} tokens, so the special ids are {} to {}, but {} gives '{}' the id {}. It may "
          "be truncated: download both files again.",
          first, first, end - 1, folder.tokenizer.origin(), token.text, token.id);
    }
    // tiktoken knows nothing of the other flags.
    parts.add({.id = token.id, .text = token.text, .control = token.control});
  }
  for (Token id = first; id < end; ++id) {
    parts.add({.id = id, .text = fmt::format("<|reserved_token_{}|>", id), .control = true});
  }
}

}  // namespace

TokenizerParts read_tiktoken_model(const std::filesystem::path& path,
                                   const FolderSettings& folder) {
  const std::string text = as_model_error([&] { return read_text_file(path); });
  refuse_placeholder(text, path.string());
  TokenizerParts parts;
  read_ordinary_tokens(text, parts);
  add_special_tokens(folder, parts);
  kimi::configure(parts);
  folder.find_special_tokens(parts);
  return parts;
}

}  // namespace synod
