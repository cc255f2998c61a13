// All that an API needs of the models.
#pragma once

#include <cstdint>
#include <memory>
#include <string>

#include "server/exchange.h"
#include "server/generation.h"
#include "server/job.h"

namespace synod {

class ModelPool;

// Safe to share between threads.
class Service {
 public:
  explicit Service(ModelPool& models) : models_(models) {}

  // Throws every error that is the client's, and a full queue, so call it before sending anything.
  // It waits neither for the queue nor for weights to load: the Generation does. The exchange must
  // outlive the Generation, which watches for its client to leave.
  std::unique_ptr<Generation> start(ChatJob job, Exchange& exchange);
  std::unique_ptr<Generation> start(RawJob job, Exchange& exchange);

  // Of the prompt that `start` would make, whether it fits or not. They never queue.
  int64_t count_tokens(ChatJob job);
  std::string render(ChatJob job);

  ModelPool& models() { return models_; }

 private:
  ModelPool& models_;
};

}  // namespace synod
