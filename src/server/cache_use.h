// What a request does for the prefix cache, besides being answered.
#pragma once

#include <functional>
#include <span>

#include "engine/scheduler.h"
#include "server/exchange.h"
#include "server/job.h"
#include "server/model_pool.h"

namespace synod {

struct CacheUse {
  CacheHints hints;
  // For a reply that has ended by itself, or was `cut` at a limit or a stop string. May be empty.
  std::function<void(std::span<const Token> prompt, std::span<const Token> reply, bool cut,
                     Scheduler&)>
      on_reply;
};

// A conversation's prompt and media, as its next request would have them.
using PromptMaker = ReplyRequest (*)(const OpenedModel& model, ChatJob job);

// Both follow the request's `id_slot`, and log a costly miss.
CacheUse raw_cache_use(const SharedModel& model, const ReplyRequest& request, Exchange& exchange);
// It also remembers the reply, and has the history read ahead if the next request will change it.
// `job` still has its conversation.
CacheUse chat_cache_use(const SharedModel& model, const ReplyRequest& request, Exchange& exchange,
                        ChatJob job, const PreparedChat& chat, PromptMaker make_prompt);

}  // namespace synod
