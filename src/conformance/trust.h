// Which devices have passed their checks with this build. The user's cache folder remembers it.
#pragma once

#include <string>
#include <string_view>

#include "conformance/conformance.h"

namespace synod::conformance {

// Runs the brief cases, unless the device has a record. Throws an Error that says what failed.
void require_trust(std::string_view identity, const Opener& open);

// `fault` is empty for a device that passed. With nowhere to write, nothing is remembered.
void record(std::string_view identity, std::string_view fault);

}  // namespace synod::conformance
