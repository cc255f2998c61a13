// The setters of the options for the attention cache's types, loading and NUMA.
#pragma once

#include <string_view>

namespace synod {

struct Options;

void set_key_type(Options& options, std::string_view text);
void set_value_type(Options& options, std::string_view text);
void set_mmap(Options& options, std::string_view text);
void set_no_mmap(Options& options, std::string_view text);
void set_mlock(Options& options, std::string_view text);
void set_load_mode(Options& options, std::string_view text);
void set_numa(Options& options, std::string_view text);

}  // namespace synod
