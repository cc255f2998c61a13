// How pictures go through the engine and the scheduler. tests/e2e/test_vision.py has the numbers.

#include <gtest/gtest.h>

#include "engine/media_encoder.h"
#include "engine/served.h"
#include "ops/reference.h"

namespace synod {
namespace {

using tiny::operator+;  // NOLINT(misc-unused-using-decls)
using Clip = std::shared_ptr<const media::Clip>;

constexpr Token kPad = 49;
constexpr int kTokenSide = 4;  // pixels

// The tiny model, with a tower of two heads of 8 over patches of 2 by 2 pixels.
class SeeingCheckpoint : public tiny::TinyCheckpoint {
 public:
  explicit SeeingCheckpoint(int layers = 2)
      : metadata_(parse_json(fmt::format(R"({{"image_token_id": {}, "vision_config": {{
            "vt_num_hidden_layers": {}, "vt_hidden_size": 16, "vt_intermediate_size": 24,
            "vt_num_attention_heads": 2, "init_pos_emb_height": 3, "init_pos_emb_width": 5,
            "patch_size": 2}}}})",
                                         kPad, layers),
                             "tiny"),
                  "tiny"),
        all_(TinyCheckpoint::tensors().begin(), TinyCheckpoint::tensors().end()) {
    with_bias("vision_tower.patch_embed.proj", {16, 3, 2, 2});
    store("vision_tower.patch_embed.pos_emb.weight", {3, 5, 16});
    for (int i = 0; i < layers; ++i) {
      const std::string block = fmt::format("vision_tower.encoder.blocks.{}.", i);
      with_bias(block + "norm0", {16});
      with_bias(block + "wqkv", {48, 16});
      with_bias(block + "wo", {16, 16});
      with_bias(block + "norm1", {16});
      with_bias(block + "mlp.fc0", {24, 16});
      with_bias(block + "mlp.fc1", {16, 24});
    }
    with_bias("vision_tower.encoder.final_layernorm", {16});
    with_bias("mm_projector.pre_norm", {16});
    with_bias("mm_projector.proj.0", {64, 64});
    with_bias("mm_projector.proj.2", {32, 64});
  }

  const Settings& metadata() const override { return metadata_; }
  std::span<const StoredTensor> tensors() const override { return all_; }
  const StoredTensor* find(std::string_view name) const override {
    const auto found = std::ranges::find(all_, name, &StoredTensor::name);
    return found == all_.end() ? nullptr : &*found;
  }

 private:
  void store(const std::string& name, const std::vector<int64_t>& shape) {
    int64_t rows = 1;
    for (size_t i = 0; i + 1 < shape.size(); ++i) rows *= shape[i];
    all_.push_back(
        {.name = name, .shape = shape, .matrix = weights_.matrix(quant::kF32, rows, shape.back())});
  }
  void with_bias(const std::string& name, const std::vector<int64_t>& shape) {
    store(name + ".weight", shape);
    store(name + ".bias", {shape[0]});
  }

  Settings metadata_;
  testing::RandomWeights weights_;
  std::vector<StoredTensor> all_;
};

Engine open_seeing(int layers = 2, int step_rows = 0) {
  return {std::make_shared<SeeingCheckpoint>(layers),
          {.device = "reference", .threads = 1, .context = 2048, .step_rows = step_rows}};
}

// Its sides are in tokens.
Clip clip(uint8_t seed, int height, int width, int frames = 1) {
  media::Clip made = {frames, height * kTokenSide, width * kTokenSide, {}, {seed}};
  made.pixels.resize(size_t{3} * frames * made.height * made.width);
  std::ranges::generate(made.pixels, std::mt19937(seed));
  return std::make_shared<media::Clip>(std::move(made));
}

// Three tokens of text around each clip.
ReplyRequest prompt_with(const std::vector<Clip>& clips, int text_seed = 1) {
  ReplyRequest request = tiny::request(tiny::tokens(3, text_seed), 6);
  for (const Clip& each : clips) {
    const int64_t rows = each->tokens({.patch = 2, .merge = 2});
    request.media.push_back({std::ssize(request.prompt), rows, each});
    request.prompt = request.prompt + std::vector(rows, kPad) + tiny::tokens(3, text_seed);
  }
  return request;
}

// The last row's, after reading the prompt up to `end` from wherever the sequence stands.
std::vector<float> read(Engine& engine, SequenceId sequence, const ReplyRequest& request,
                        int64_t end = -1) {
  const int64_t first = engine.length(sequence);
  const int64_t count = (end < 0 ? std::ssize(request.prompt) : end) - first;
  const Logits logits = engine.step(
      {{{sequence, std::span(request.prompt).subspan(first, count), 1, request.media}}});
  engine.commit(sequence, count);
  return {logits.values.begin(), logits.values.end()};
}

std::vector<float> logits_alone(const ReplyRequest& request) {
  Engine engine = open_seeing();
  return read(engine, engine.open_sequence(), request);
}

// The values are those of torch.nn.functional.interpolate, in its bicubic mode.
TEST(PositionTable, IsResampledAsByPyTorch) {
  const std::vector<float> table = {1, 4, -2, 8, 3};
  const std::vector<std::vector<float>> resampled = {
      {3.953125F, 7.921875F},
      {1.000000F, 4.000000F, -2.000000F, 8.000000F, 3.000000F},
      {0.721497F, 2.773926F, 3.798035F, -1.202576F, 0.510681F, 7.692688F, 5.956543F, 2.535828F}};
  for (const std::vector<float>& want : resampled) {
    for (int i = 0; i < std::ssize(want); ++i) {
      const CubicTaps taps = cubic_taps(i, 5, static_cast<int>(want.size()));
      float got = 0;
      for (int t = 0; t < 4; ++t) got += taps.weights[t] * table[taps.indices[t]];
      EXPECT_NEAR(got, want[i], 1e-5) << i << " of " << want.size();
    }
  }
}

TEST(Pictures, AreEncodedOnceAcrossStepsAndSequences) {
  const ReplyRequest request = prompt_with({clip(1, 3, 4), clip(2, 2, 1, 3), clip(1, 3, 4)});
  const std::vector<float> want = logits_alone(request);
  EXPECT_NE(want, logits_alone(prompt_with({clip(1, 3, 4), clip(3, 2, 1, 3), clip(1, 3, 4)})));

  Engine engine = open_seeing();
  const SequenceId first = engine.open_sequence();
  read(engine, first, request, 3);
  EXPECT_EQ(engine.media_encoder()->encoded_clips(), 0);
  read(engine, first, request, 8);
  read(engine, first, request, 19);
  EXPECT_EQ(read(engine, first, request), want);
  EXPECT_EQ(read(engine, engine.fork(first, 10), request), want);
  EXPECT_EQ(engine.media_encoder()->encoded_clips(), 2);
}

TEST(Pictures, OfSeveralSequencesShareAStep) {
  const ReplyRequest a = prompt_with({clip(1, 2, 2), clip(2, 1, 3)});
  const ReplyRequest b = prompt_with({clip(3, 2, 3, 2), clip(1, 2, 2)}, 2);
  Engine engine = open_seeing();
  const Logits logits = engine.step({{{engine.open_sequence(), a.prompt, 1, a.media},
                                      {engine.open_sequence(), b.prompt, 1, b.media}}});
  EXPECT_TRUE(std::ranges::equal(logits.row(0), logits_alone(a)));
  EXPECT_TRUE(std::ranges::equal(logits.row(1), logits_alone(b)));
  EXPECT_EQ(engine.media_encoder()->encoded_clips(), 3);
}

TEST(Pictures, AreRefusedWithoutATower) {
  Engine engine = tiny::open({.device = "reference", .threads = 1});
  EXPECT_THROW(read(engine, engine.open_sequence(), prompt_with({clip(1, 1, 1)})), Error);
}

// An encoder by itself, with limits of the test's choosing.
class Bench : public WeightSink {
 public:
  explicit Bench(MediaEncoder::Sizes sizes)
      : encoder(ops_, load_tower(checkpoint_, "", {.hidden = 32, .vocabulary = 50}, *this), sizes) {
  }

  // What a step over the whole prompt would multiply.
  std::vector<std::vector<float>> products(ReplyRequest request) {
    encoder.begin_step();
    encoder.add(request.media, 0, request.prompt, 0);
    encoder.finish_encoding();
    ops_.begin_step();
    std::vector<std::vector<float>> all;
    for (const ProjectedRows& rows : encoder.project()) {
      ops_.read(rows.features, all.emplace_back(rows.features.rows * rows.features.cols));
    }
    return all;
  }

  Weight place(std::span<const quant::Matrix> matrices, Use) override {
    return backend_.load(matrices);
  }
  std::unique_ptr<Experts> place(const ExpertMatrices&) override { return nullptr; }
  Tensor place(std::span<const float> values) override { return ops_.constant(values); }
  bool wants_values() const override { return true; }
  void warn(const std::string&) override {}

 private:
  SeeingCheckpoint checkpoint_;
  ReferenceBackend backend_;
  Ops ops_{backend_};

 public:
  MediaEncoder encoder;
};

TEST(MediaEncoder, GivesTheSameBitsInPiecesAndProjectsABatchAtOnce) {
  const std::vector<Clip> clips = {clip(1, 3, 2), clip(2, 2, 2, 3), clip(3, 1, 1)};
  const auto whole = Bench({1000, 1000}).products(prompt_with(clips));
  EXPECT_EQ(whole.size(), 1);

  Bench pieces({1000, 1000, 9000});
  double before = 0;
  int turns = 0;
  for (; !pieces.encoder.encode(prompt_with(clips).media, 0); ++turns) {
    const double now = pieces.encoder.progress(*clips[0]);
    EXPECT_TRUE(now > before && now < 1) << now;
    before = now;
  }
  EXPECT_GT(turns, 30);
  EXPECT_EQ(pieces.products(prompt_with(clips)), whole);
  EXPECT_EQ(Bench({30, 1000}).products(prompt_with(clips)).size(), 3);
}

TEST(MediaEncoder, ForgetsWhatWasWantedLongestAgo) {
  Bench bench({1000, 9});
  const std::vector<Clip> clips = {clip(0, 2, 2), clip(1, 2, 2), clip(2, 2, 2)};
  for (const int index : {0, 1, 0, 2}) bench.products(prompt_with({clips[index]}));
  EXPECT_EQ(bench.encoder.encoded_clips(), 3);
  EXPECT_EQ(bench.encoder.progress(*clips[0]), 1);
  EXPECT_EQ(bench.encoder.progress(*clips[1]), 0);
  // Between steps it takes on only what it can keep, but a step gets all that it needs.
  EXPECT_TRUE(bench.encoder.encode(prompt_with(clips).media, 60));
  EXPECT_EQ(bench.encoder.progress(*clips[2]), 0);
  EXPECT_EQ(bench.products(prompt_with(clips)).size(), 3);
}

TEST(MediaEncoder, KeepsAbandonedWorkUntilOtherWorkComes) {
  Bench bench({1000, 1000});
  const Clip abandoned = clip(1, 2, 2);
  bench.encoder.encode(prompt_with({abandoned}).media, 0);
  bench.encoder.encode({}, 0);
  EXPECT_GT(bench.encoder.progress(*abandoned), 0);
  bench.products(prompt_with({clip(2, 1, 1)}));
  EXPECT_EQ(bench.encoder.progress(*abandoned), 0);
  EXPECT_EQ(bench.encoder.encoded_clips(), 1);
}

TEST(ScheduledPictures, AreNotEncodedAgainWhenTheTextBeforeThemChanges) {
  const std::vector<Clip> clips = {clip(1, 4, 5), clip(2, 2, 2, 4)};
  const tiny::NoText tokenizer;
  Engine engine = open_seeing(2, 7);
  {
    Scheduler scheduler(engine, tokenizer);
    for (const int text : {1, 2, 1}) {
      const tiny::Finished reply = tiny::finish(scheduler.submit(prompt_with(clips, text)));
      const std::vector<float> want = logits_alone(prompt_with(clips, text));
      ASSERT_EQ(reply.ids.size(), 6) << reply.error;
      EXPECT_EQ(reply.ids[0], std::ranges::max_element(want) - want.begin());
      EXPECT_FALSE(reply.progress.encoding);
    }
  }
  EXPECT_EQ(engine.media_encoder()->encoded_clips(), 2);
}

// The picture would take ten seconds or more.
TEST(ScheduledPictures, ReportProgressLetOthersPassAndCanBeCancelled) {
  const tiny::NoText tokenizer;
  Engine engine = open_seeing(100);
  {
    Scheduler scheduler(engine, tokenizer);
    const PendingReply slow = scheduler.submit(prompt_with({clip(1, 20, 20)}));
    ReplyUpdate update;
    while (!update.stop && update.progress.encoding.value_or(0) == 0) {
      update = slow->wait(std::chrono::seconds(1));
    }
    ASSERT_FALSE(update.stop);

    const std::vector<Token> text = tiny::tokens(9, 3);
    EXPECT_EQ(tiny::finish(scheduler.submit(tiny::request(text, 3))).ids, tiny::greedy(text, 3));
    slow->cancel();
    const tiny::Finished ended = tiny::finish(slow);
    EXPECT_EQ(ended.stop, StopReason::cancelled);
    EXPECT_GT(ended.progress.encoding, update.progress.encoding);
    EXPECT_EQ(tiny::finish(scheduler.submit(prompt_with({clip(2, 1, 1)}))).ids.size(), 6);
  }
  EXPECT_EQ(engine.media_encoder()->encoded_clips(), 1);
}

}  // namespace
}  // namespace synod
