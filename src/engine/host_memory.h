// How a plan uses the host's memory, and the form of the attention cache.
#pragma once

#include <span>
#include <vector>

#include "engine/plan.h"
#include "experts/host_store.h"

namespace synod {

// The layers' shapes with the types that the user chose. A latent layer has only keys.
std::vector<KvShape> cached_shapes(std::span<const KvShape> layers, const EngineOptions& options);

// How the host holds its routed experts, for a pool with so many teams.
HostStore::Options choose_residence(const Plan& plan, const EngineOptions& options, size_t teams);

}  // namespace synod
