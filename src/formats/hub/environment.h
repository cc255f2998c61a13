// The variables that huggingface_hub reads, with its defaults.
#pragma once

#include <filesystem>
#include <string>

namespace synod::hub {

std::string endpoint();  // without a final slash
std::filesystem::path cache_root();
std::string token();               // may be empty
std::string certificate_file();    // empty: the system's
std::string certificate_folder();  // likewise
// How long a server may stay silent.
double stall_seconds();

}  // namespace synod::hub
