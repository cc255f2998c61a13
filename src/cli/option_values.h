// Options' values from their text. Each function throws a UsageError that says what it expected.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "engine/sampling_settings.h"

namespace synod {

inline constexpr int kLargestCount = 1'000'000'000;

int64_t parse_integer(std::string_view text, int64_t least, int64_t most = kLargestCount);
float parse_number(std::string_view text, double least, double most);
bool parse_switch(std::string_view text);

// Of true, on, yes, enabled, 1 and their opposites, in any case. Nothing for other text.
std::optional<bool> switch_value(std::string_view text);

// Less the spaces, tabs and no-break spaces at its ends.
std::string_view without_spaces(std::string_view text);

// The items between separators, less the spaces around them. Empty ones are left out.
std::vector<std::string_view> split_list(std::string_view text, char separator);

// Bytes. K, M, G, T and KiB, MiB, ... are powers of 1024; KB, MB, ... are powers of 1000.
uint64_t parse_size(std::string_view text);

// Appends counts between commas. Each may be a range: "1-4", "0-4096+1024" or "1-512*2".
void parse_counts(std::string_view text, std::vector<int64_t>& counts);

// "15043+1.5" or "15043-inf".
LogitBias parse_logit_bias(std::string_view text);

}  // namespace synod
