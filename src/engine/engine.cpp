#include "engine/engine.h"

#include <map>
#include <vector>

#include "base/log.h"
#include "base/units.h"
#include "cache/paged_cache.h"
#include "engine/devices.h"
#include "engine/media_encoder.h"
#include "engine/weight_store.h"
#include "models/model.h"

namespace synod {
namespace {

struct Sequence {
  PageTable pages;
  int64_t length = 0;
  int64_t tentative = 0;
};

// A step's rows as the device reads them. Kept between steps for its capacity.
struct PackedRows {
  std::vector<int32_t> tokens;
  std::vector<int32_t> positions;
  std::vector<int32_t> tables;
  std::vector<int32_t> pages;
  std::vector<int32_t> logit_rows;

  void clear() {
    for (auto* list : {&tokens, &positions, &tables, &pages, &logit_rows}) list->clear();
  }

  void add(const StepPart& part, const Sequence& sequence) {
    const int64_t rows = std::ssize(part.tokens);
    for (int64_t i = 0; i < rows; ++i) {
      if (i >= rows - part.logit_rows) logit_rows.push_back(static_cast<int32_t>(tokens.size()));
      tokens.push_back(part.tokens[i]);
      positions.push_back(static_cast<int32_t>(sequence.length + i));
      tables.push_back(static_cast<int32_t>(pages.size()));
    }
    pages.insert(pages.end(), sequence.pages.begin(), sequence.pages.end());
  }
};

void announce(const Plan& plan) {
  if (plan.dense_as_q8_0) log::info("Rounding the weights outside the routed experts to Q8_0.");
  if (plan.context > plan.trained_context) {
    log::warning("A context of {} tokens is longer than the {} that the model was trained on.",
                 plan.context, plan.trained_context);
  }
  if (!plan.weights_fit()) {
    log::warning(
        "The weights take {}, but {} of memory is available. They will be read from disk "
        "as tokens need them, which is slow.",
        format_bytes(plan.expert_bytes + plan.dense_bytes), format_bytes(plan.ram));
  } else if (!plan.fits) {
    log::warning(
        "With a full context of {} tokens the model takes {}, but {} of memory is available.",
        plan.context, format_bytes(plan.memory_bytes()), format_bytes(plan.ram));
  }
}

}  // namespace

struct Engine::State {
  State(std::shared_ptr<const Checkpoint> source, const EngineOptions& options)
      : checkpoint(std::move(source)),
        plan(make_plan(*checkpoint, options)),
        pool(plan.threads),
        backend(find_device(plan.device).open(pool)),
        store(*backend, plan.dense_as_q8_0, &pool),
        ops(*backend) {
    announce(plan);
    model = load_model(*checkpoint, store);
    if (plan.vision) {
      media.emplace(ops, load_tower(*checkpoint, options.mmproj, model->info(), store), plan);
    }
    if (plan.dense_bytes <= plan.ram) store.page_in_weights(plan.weights_fit());
    cache.emplace(*backend, model->info().layers, plan.context);
  }

  Sequence& sequence(SequenceId id) {
    const auto found = sequences.find(id);
    SYNOD_CHECK(found != sequences.end());
    return found->second;
  }

  void check(std::span<const StepPart> parts);

  std::shared_ptr<const Checkpoint> checkpoint;
  Plan plan;
  ThreadPool pool;
  std::unique_ptr<Backend> backend;
  WeightStore store;
  Ops ops;
  std::unique_ptr<Model> model;
  std::optional<MediaEncoder> media;
  std::optional<PagedCache> cache;
  std::map<SequenceId, Sequence> sequences;
  SequenceId next_id = 0;
  PackedRows packed;
  PageMemory logits;
};

void Engine::State::check(std::span<const StepPart> parts) {
  int64_t rows = 0;
  int64_t new_pages = 0;
  for (const StepPart& part : parts) {
    SYNOD_CHECK(part.logit_rows >= 0 && part.logit_rows <= std::ssize(part.tokens));
    for (const StepPart* earlier = parts.data(); earlier != &part; ++earlier) {
      SYNOD_CHECK(earlier->sequence != part.sequence);
    }
    plan.check_tokens(part.tokens);
    if (!part.media.empty() && !media) throw Error("The model has no vision tower for pictures.");
    const Sequence& target = sequence(part.sequence);
    const int64_t length = target.length + std::ssize(part.tokens);
    if (length > plan.context) {
      throw Error("{} tokens do not fit in the context of {}. Raise it with -c.", length,
                  plan.context);
    }
    rows += std::ssize(part.tokens);
    new_pages += PagedCache::pages_for(length) - std::ssize(target.pages);
  }
  SYNOD_CHECK(rows > 0 && rows <= plan.step_rows);
  if (new_pages > cache->free_pages()) {
    throw Error("The context of {} tokens, which all sequences share, is full. Raise it with -c.",
                plan.context);
  }
}

Engine::Engine(std::shared_ptr<const Checkpoint> checkpoint, const EngineOptions& options)
    : state_(std::make_unique<State>(std::move(checkpoint), options)) {}

Engine::~Engine() = default;

const Plan& Engine::plan() const { return state_->plan; }

std::string Engine::describe_device() const { return state_->backend->describe(); }

DeviceLimits Engine::measure_limits() { return state_->backend->measure_limits(); }

SequenceId Engine::open_sequence() {
  state_->sequences[state_->next_id];
  return state_->next_id++;
}

void Engine::close_sequence(SequenceId sequence) {
  truncate(sequence, 0);
  state_->sequences.erase(sequence);
}

int64_t Engine::length(SequenceId sequence) const { return state_->sequence(sequence).length; }

void Engine::truncate(SequenceId sequence, int64_t length) {
  Sequence& target = state_->sequence(sequence);
  SYNOD_CHECK(length >= 0 && length <= target.length);
  target.length = state_->cache->truncate(target.pages, length);
  target.tentative = 0;
}

SequenceId Engine::fork(SequenceId source, int64_t length) {
  const SequenceId id = open_sequence();
  const Sequence& from = state_->sequence(source);
  state_->sequence(id) = {state_->cache->share(from.pages), from.length};
  truncate(id, length);
  return id;
}

int64_t Engine::free_pages() const { return state_->cache->free_pages(); }

PagedCache& Engine::cache() { return *state_->cache; }

std::span<const int32_t> Engine::pages(SequenceId sequence) const {
  return state_->sequence(sequence).pages;
}

void Engine::splice(SequenceId sequence, int64_t kept, std::span<const int32_t> more,
                    int64_t length) {
  Sequence& target = state_->sequence(sequence);
  SYNOD_CHECK(kept <= std::ssize(target.pages) &&
              kept + std::ssize(more) == PagedCache::pages_for(length));
  state_->cache->resize(target.pages, kept * kPageRows);
  target.pages.insert(target.pages.end(), more.begin(), more.end());
  target.length = length;
  target.tentative = 0;
}

std::vector<const Checkpoint*> Engine::checkpoints() const {
  std::vector<const Checkpoint*> all = {state_->checkpoint.get()};
  if (const auto& media = state_->media; media && media->tower().mmproj) {
    all.push_back(media->tower().mmproj.get());
  }
  return all;
}

MediaEncoder* Engine::media_encoder() { return state_->media ? &*state_->media : nullptr; }

void Engine::commit(SequenceId sequence, int64_t rows) {
  Sequence& target = state_->sequence(sequence);
  SYNOD_CHECK(rows >= 0 && rows <= target.tentative);
  target.length += rows;
  target.tentative = 0;
  state_->cache->resize(target.pages, target.length);
}

Logits Engine::step(std::span<const StepPart> parts) {
  State& state = *state_;
  state.check(parts);
  for (const StepPart& part : parts) commit(part.sequence, 0);

  PackedRows& packed = state.packed;
  packed.clear();
  MediaEncoder* media = media_encoder();
  if (media) media->begin_step();
  for (const StepPart& part : parts) {
    Sequence& sequence = state.sequence(part.sequence);
    sequence.tentative = std::ssize(part.tokens);
    state.cache->resize(sequence.pages, sequence.length + sequence.tentative);
    const int64_t row = std::ssize(packed.tokens);
    packed.add(part, sequence);
    if (media) media->add(part.media, sequence.length, std::span(packed.tokens).subspan(row), row);
  }
  if (media) media->finish_encoding();

  Ops& ops = state.ops;
  ops.begin_step();
  const Tensor logits = state.model->forward(
      ops,
      {.tokens = ops.input(packed.tokens),
       .rows = {ops.input(packed.positions), ops.input(packed.tables), ops.input(packed.pages)},
       .logit_rows = ops.input(packed.logit_rows),
       .cache = state.cache->layers(),
       .projected = media ? media->project() : std::span<const ProjectedRows>()});
  const size_t count = logits.rows * logits.cols;
  const std::span values(state.logits.reserve<float>(count), count);
  if (count > 0) ops.read(logits, values);
  return {values, state.plan.vocabulary};
}

}  // namespace synod
