// A plan for GPUs, as people and programs read it.
#pragma once

#include <string>
#include <utility>
#include <vector>

#include "engine/plan.h"

namespace synod {

// Names and values, for each GPU and for what is left to the CPU.
std::vector<std::pair<std::string, std::string>> describe_placement(const Plan& plan);

// A few lines for the start of a run.
void log_placement(const Plan& plan);

}  // namespace synod
