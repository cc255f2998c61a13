#pragma once

#include <nlohmann/json.hpp>

#include "engine/engine.h"
#include "formats/checkpoint.h"
#include "support/random_weights.h"

namespace synod::tiny {

inline constexpr int64_t kVocabulary = 50;

// A two-layer Qwen3-MoE in memory.
class TinyCheckpoint : public Checkpoint {
 public:
  explicit TinyCheckpoint(int64_t expert_width = 32) : settings_(settings_for(expert_width)) {
    add("model.embed_tokens", {kVocabulary, 32});
    add("model.norm", {32});
    add("lm_head", {kVocabulary, 32});
    for (const std::string layer : {"model.layers.0.", "model.layers.1."}) {
      for (const char* norm : {"input_layernorm", "post_attention_layernorm"})
        add(layer + norm, {32});
      for (const char* norm : {"self_attn.q_norm", "self_attn.k_norm"}) add(layer + norm, {16});
      for (const char* part : {"q", "k", "v", "o"})
        add(layer + "self_attn." + part + "_proj", {32, 32});
      add(layer + "mlp.gate", {3, 32});
      for (const char* expert : {"0", "1", "2"}) {
        const std::string at = layer + "mlp.experts." + expert;
        for (const char* part : {".gate_proj", ".up_proj"}) add(at + part, {expert_width, 32});
        add(at + ".down_proj", {32, expert_width});
      }
    }
  }

  Container container() const override { return Container::safetensors; }
  const std::string& location() const override { return settings_.origin(); }
  std::string architecture() const override { return "qwen3_moe"; }
  const Settings& metadata() const override { return settings_; }
  const Settings& settings() const override { return settings_; }
  std::span<const StoredTensor> tensors() const override { return tensors_; }
  std::optional<std::filesystem::path> side_file(std::string_view) const override { return {}; }
  Totals totals() const override { return {}; }

  const StoredTensor* find(std::string_view name) const override {
    const auto found = std::ranges::find(tensors_, name, &StoredTensor::name);
    return found == tensors_.end() ? nullptr : &*found;
  }

 private:
  void add(const std::string& name, const std::vector<int64_t>& shape) {
    tensors_.push_back(
        {.name = name + ".weight",
         .shape = shape,
         .matrix = random_.matrix(quant::kF32, shape.size() > 1 ? shape[0] : 1, shape.back())});
  }

  static Settings settings_for(int64_t expert_width) {
    Json json = parse_json(R"({"num_hidden_layers": 2, "hidden_size": 32, "rms_norm_eps": 1e-6,
        "num_attention_heads": 2, "max_position_embeddings": 100000, "num_experts": 3,
        "num_experts_per_tok": 2})",
                           "tiny");
    json["moe_intermediate_size"] = expert_width;
    return {std::move(json), "tiny"};
  }

  Settings settings_;
  testing::RandomWeights random_;
  std::vector<StoredTensor> tensors_;
};

inline Engine open(const EngineOptions& options) {
  return {std::make_shared<TinyCheckpoint>(), options};
}

inline std::vector<Token> tokens(int count, int seed) {
  std::mt19937 random(seed);
  std::vector<Token> result(count);
  for (Token& token : result) token = static_cast<Token>(random() % kVocabulary);
  return result;
}

}  // namespace synod::tiny
