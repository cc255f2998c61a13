// How vocabularies write down bytes that are awkward in a text file.
#pragma once

#include <string>
#include <string_view>

namespace synod {

// Byte-level vocabularies give each byte a printable character, as GPT-2 did: " a" is "Ġa".
std::string to_byte_alphabet(std::string_view bytes);
// A spelling with any other character in it stands for itself.
std::string from_byte_alphabet(std::string_view spelling);

// SentencePiece's space.
inline constexpr std::string_view kSpaceMark = "\u2581";

// SentencePiece's name for a lone byte: "<0x0A>".
std::string byte_piece(unsigned char byte);
// The bytes that a SentencePiece-style spelling stands for. `space_mark` is not empty.
std::string from_piece(std::string_view spelling, std::string_view space_mark, bool byte_fallback);

// `from` is not empty.
std::string replace_all(std::string_view text, std::string_view from, std::string_view to);

}  // namespace synod
