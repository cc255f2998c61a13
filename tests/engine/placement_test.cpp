// The engine on simulated cards, which compute as the reference does: that is the oracle.

#include "engine/placement/placement.h"

#include <gmock/gmock.h>

#include "base/log.h"
#include "cache/paged_cache.h"
#include "engine/tiny_model.h"
#include "experts/traffic.h"

namespace synod {
namespace {

using namespace tiny;

constexpr uint64_t kExpertBytes = 3 * 32 * 32 * 4 + 256;

class Simulation : public ::testing::Test {
 protected:
  Simulation() { log::set_level(log::Level::warning); }
  ~Simulation() override { log::set_level(log::Level::info); }

  // A long prompt, decoding, a fork inside a page, a page that comes from outside, and more of
  // each.
  static std::vector<float> converse(Engine& engine) {
    std::vector<float> all;
    const auto read = [&](SequenceId sequence, int count, int logit_rows) {
      const std::vector<Token> rows = tokens(count, static_cast<int>(all.size()));
      const Logits logits = engine.step({{{sequence, rows, logit_rows}}});
      all.insert(all.end(), logits.values.begin(), logits.values.end());
      engine.commit(sequence, count);
    };
    const SequenceId first = engine.open_sequence();
    read(first, 70, 0);
    read(first, 30, 2);
    for (int i = 0; i < 3; ++i) read(first, 1, 1);
    const SequenceId second = engine.fork(first, 80);
    read(second, 5, 5);

    PagedCache& cache = engine.cache();
    std::vector<std::byte> page(cache.page_bytes());
    cache.download(page, engine.pages(first)[0]);
    int32_t last = 0;
    // In a large pool, a page that experts may have had.
    const int64_t left = cache.free_pages() > 40 ? 20 : 2;
    while (cache.free_pages() > left) last = cache.take();
    cache.upload(last, page);
    const SequenceId third = engine.open_sequence();
    engine.splice(third, 0, {&last, 1}, kPageRows);
    for (const SequenceId sequence : {third, first, second, third}) read(sequence, 1, 1);
    return all;
  }

  static void expect_right(Engine& engine) {
    static const std::vector<float> expected = [] {
      Engine reference = open({.device = "reference", .threads = 1, .context = 512});
      return converse(reference);
    }();
    EXPECT_LT(testing::worst_row_error(converse(engine), expected, kVocabulary), 1e-5);
  }

  static EngineOptions on(std::string device, std::vector<uint64_t> vram,
                          PlacementOptions how = {}) {
    return {.device = std::move(device),
            .threads = 1,
            .context = 4096,
            .step_rows = 70,
            .dense = DenseMode::keep,
            .vram = std::move(vram),
            .placement = std::move(how)};
  }

  static Plan plan_for(const EngineOptions& options) {
    return make_plan(TinyCheckpoint(), options);
  }

  // The least memory at which a plan passes a test, to within a few kB.
  template <class Test>
  static uint64_t least_memory(const PlacementOptions& how, const Test& test) {
    uint64_t low = 0;
    uint64_t high = 16 << 20;
    while (high - low > 2048) {
      const uint64_t middle = (low + high) / 2;
      try {
        (test(*plan_for(on("simulated", {middle}, how)).placement) ? high : low) = middle;
      } catch (const Error&) {
        low = middle;
      }
    }
    return high;
  }

  static bool has_all_pages(const Placement& placement) {
    return std::ranges::all_of(placement.layers, &Placement::Layer::pages_on_card);
  }
};

TEST_F(Simulation, EveryPlanThatIsAcceptedRunsInItsMemory) {
  const uint64_t least = least_memory({}, [](const Placement&) { return true; });
  EXPECT_THAT([&] { open(on("simulated", {least - 4096})); },
              ::testing::ThrowsMessage<Error>(::testing::HasSubstr("too little for one layer")));
  const auto one_paged = [](const Placement& placement) {
    return placement.layers[1].pages_on_card;
  };
  const auto both = [](const Placement& placement) { return placement.layers[0].card == 0; };
  for (const uint64_t memory : {least, least_memory({}, both), least_memory({}, one_paged),
                                least_memory({}, has_all_pages), uint64_t{16} << 20}) {
    SCOPED_TRACE(memory);
    Engine engine = open(on("simulated", {memory}));
    EXPECT_EQ(engine.plan().placement->cards[0].gpu.memory, memory);
    expect_right(engine);
  }
}

// The pages are the only room for these experts, each as large as 13 of them.
TEST_F(Simulation, ExpertsHaveThePagesUntilThoseComeIntoUse) {
  const auto wide = std::make_shared<TinyCheckpoint>(512);
  Engine reference(wide, {.device = "reference", .threads = 1, .context = 512});
  const std::vector<float> expected = converse(reference);
  for (const char* device : {"simulated", "simulated,eager"}) {
    EngineOptions options = on(device, {16 << 20}, {.expert_cache = 1 << 30});
    const Placement::Card card = make_plan(*wide, options).placement->cards[0];
    options.vram = {(card.dense + card.pages + card.work) * 32 / 31 + 1024};
    Engine engine(wide, options);
    ASSERT_TRUE(has_all_pages(*engine.plan().placement));
    const ExpertTraffic before = expert_traffic();
    EXPECT_LT(testing::worst_row_error(converse(engine), expected, kVocabulary), 1e-5);
    EXPECT_GT(expert_traffic().hits, before.hits + 12);
    EXPECT_GT(expert_traffic().on_cpu + expert_traffic().copied, before.on_cpu + before.copied);
  }
}

TEST_F(Simulation, LayersSpreadOverCardsAndTheCpu) {
  constexpr uint64_t kEach = 8 << 20;
  const auto cards_of = [](const EngineOptions& options) {
    Engine engine = open(options);
    expect_right(engine);
    const Placement& placement = *engine.plan().placement;
    std::vector<std::string> names;
    for (const Placement::Layer& layer : placement.layers) {
      names.push_back(layer.card < 0 ? "cpu" : placement.cards[layer.card].gpu.name);
    }
    return names;
  };
  using ::testing::ElementsAre;
  EXPECT_THAT(cards_of(on("simulated", {kEach, kEach})), ElementsAre("simulated0", "simulated1"));
  EXPECT_THAT(cards_of(on("simulated,eager", {kEach, kEach},
                          {.expert_cache = kExpertBytes, .policy = "copy-half,swap-always"})),
              ElementsAre("simulated0", "simulated1"));
  EXPECT_THAT(cards_of(on("simulated", {1000, kEach})), ElementsAre("simulated1", "simulated1"));
  EXPECT_THAT(cards_of(on("simulated", {kEach, kEach}, {.split = {0, 1}})),
              ElementsAre("simulated1", "simulated1"));
  EXPECT_THAT(cards_of(on("simulated", {kEach}, {.gpu_layers = 1, .pages_on_gpu = false})),
              ElementsAre("cpu", "simulated0"));
}

// The last numbers are past all allocations, so a step that made one would fail here.
TEST_F(Simulation, AnyAllocationMayFail) {
  for (int failing = 1; failing <= 32; ++failing) {
    SCOPED_TRACE(failing);
    Engine engine = open(on(fmt::format("simulated,failing={}", failing), {8 << 20},
                            {.expert_cache = 2 * kExpertBytes}));
    expect_right(engine);
  }
}

TEST_F(Simulation, MemoryThatAnotherProgramTakesMeansASmallerPlan) {
  const uint64_t memory = least_memory({}, has_all_pages);
  Engine engine = open(on(fmt::format("simulated,taken={}", memory / 4), {memory}));
  EXPECT_FALSE(has_all_pages(*engine.plan().placement));
  EXPECT_EQ(engine.plan().context, 4096);
  expect_right(engine);
  EXPECT_THAT([&] { open(on(fmt::format("simulated,taken={}", memory), {memory})); },
              ::testing::ThrowsMessage<Error>(::testing::HasSubstr("another program")));
}

TEST_F(Simulation, DenseWeightsAreRoundedOnlyWhenThatMakesThemFit) {
  const uint64_t enough = least_memory({}, has_all_pages);
  for (const uint64_t memory : {enough, enough - 8192, enough - 200'000}) {
    EngineOptions options = on("simulated", {memory});
    options.dense = DenseMode::automatic;
    EXPECT_EQ(plan_for(options).dense_as_q8_0, memory == enough - 8192) << memory;
  }
}

TEST_F(Simulation, WithNoContextGivenItTakesTheLongestThatFits) {
  EngineOptions options = on("simulated", {32 << 20});
  options.context = 0;
  const Plan plan = plan_for(options);
  EXPECT_TRUE(has_all_pages(*plan.placement));
  // A token takes 512 bytes.
  EXPECT_THAT(plan.context, ::testing::AllOf(::testing::Gt(58'000), ::testing::Lt(65'536)));
  options.context = plan.context + 2048;
  EXPECT_FALSE(has_all_pages(*plan_for(options).placement));
}

}  // namespace
}  // namespace synod
