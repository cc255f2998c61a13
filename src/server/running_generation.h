#pragma once

#include <optional>

#include "server/cache_use.h"
#include "server/exchange.h"
#include "server/generation.h"
#include "server/model_pool.h"
#include "server/reply_reader.h"

namespace synod {

// Waits for its model's turn, submits a request that has been checked, and follows the reply.
class RunningGeneration : public Generation {
 public:
  // Throws an ApiError if the queue is full.
  RunningGeneration(ModelPool& pool, SharedModel model, ReplyRequest request, ReplyReader reader,
                    CacheUse cache_use, bool report_progress, Exchange& exchange);
  ~RunningGeneration() override;

  GenerationEvent next() override;
  const GenerationReport& report() const override { return report_; }
  const std::string& model() const override { return model_->config().name; }
  const SamplingSettings& sampling() const override { return sampling_; }
  const std::vector<Token>& prompt() const override { return prompt_; }
  const std::vector<Token>& tokens() const override { return tokens_; }

 private:
  void try_to_submit(std::chrono::milliseconds patience);
  void take(const ReplyUpdate& update);
  void finish(const ReplyUpdate& update);

  ModelPool& pool_;
  SharedModel model_;
  Exchange& exchange_;
  std::vector<Token> prompt_;
  SamplingSettings sampling_;
  ReplyRequest request_;  // until it is submitted
  ReplyReader reader_;
  CacheUse cache_use_;
  std::optional<ModelPool::Turn> turn_;  // until the reply ends
  Scheduler* scheduler_ = nullptr;       // these two need the turn
  std::optional<PendingReply> reply_;

  std::vector<Token> tokens_;
  GenerationReport report_;
  bool report_progress_;
  bool progress_due_ = false;
  Exchange::Clock::time_point last_tick_ = Exchange::Clock::now();
  Exchange::Clock::time_point last_encoding_report_ = last_tick_;
};

}  // namespace synod
