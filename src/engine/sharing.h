// What replies that run at once have in common: they hold it once, and read it once.
#pragma once

#include <span>
#include <vector>

#include "engine/job.h"

namespace synod {

// The pages that `job` needs beyond those of `others`, once all have read their tokens so far.
int64_t pages_beyond(const Job& job, std::span<Job* const> others);
int64_t pages_together(std::span<Job* const> jobs);

// Gives each of the started jobs, which are oldest first, what the cache and the others hold of its
// tokens. Returns how many each should read next: none if it is still being restored, or if another
// is about to read them.
std::vector<int64_t> catch_up(std::span<Job* const> jobs, PrefixPool& pool);

}  // namespace synod
