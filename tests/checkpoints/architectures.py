"""Each architecture's tensors, under the vendors' names, drawn for a config."""

import hashlib
import json
import math

import numpy as np

from . import weights

# The size of the residual stream and of the latents: small, so that a norm's epsilon matters.
SMALL = 1 / 16
# Score deviations near 1.5 make attention selective, and so make positions matter.
SHARPNESS = 1.5


class Model:
    """A flat config.json without quantization, and F32 values: all that transformers needs.

    `dense`, `experts` and `tables` are the grids of the attention and feed-forward matrices, of the
    routed experts, and of the embeddings and routers.
    """

    def __init__(self, name, config, dense=weights.int8, experts=None, tables=weights.int8):
        self.name, self.config = name, config
        self.values, self.grids = {}, {}
        self.dense, self.experts, self.tables = dense, experts or dense, tables
        self.hidden = config["hidden_size"]

        table = (config["vocab_size"], self.hidden)
        self.draw("model.embed_tokens.weight", tables, table, SMALL)
        for index in range(config["num_hidden_layers"]):
            self.layer(index)
        self.norm("model.norm", self.hidden)
        if not config["tie_word_embeddings"]:
            self.matrix("lm_head", table, grid=tables)

    def checksum(self):
        digest = hashlib.sha256(json.dumps(self.config, sort_keys=True).encode())
        for name, values in sorted(self.values.items()):
            digest.update(name.encode() + values.tobytes())
        return digest.hexdigest()

    def draw(self, name, grid, shape, std):
        self.values[name] = grid(f"{self.name} {name}", shape, std)
        self.grids[name] = grid

    def matrix(self, name, shape, gain=1.0, grid=None):
        self.draw(f"{name}.weight", grid or self.dense, shape, gain / math.sqrt(shape[1]))

    def norm(self, name, width, mean=1.0):
        self.values[f"{name}.weight"] = weights.norm(f"{self.name} {name}", width, mean)

    def layer(self, index):
        layer = f"model.layers.{index}"
        self.norm(f"{layer}.input_layernorm", self.hidden)
        self.attention(f"{layer}.self_attn")
        self.norm(f"{layer}.post_attention_layernorm", self.hidden)
        self.feed_forward(layer, index)

    def attention(self, prefix):
        heads = self.config["num_attention_heads"]
        head = self.config.get("head_dim", self.hidden // heads)
        q_width, kv_width = heads * head, self.config["num_key_value_heads"] * head
        self.matrix(f"{prefix}.q_proj", (q_width, self.hidden), SHARPNESS)
        self.matrix(f"{prefix}.k_proj", (kv_width, self.hidden))
        self.matrix(f"{prefix}.v_proj", (kv_width, self.hidden))
        self.matrix(f"{prefix}.o_proj", (self.hidden, q_width), SMALL)

    def feed_forward(self, layer, index):
        self.mlp(f"{layer}.mlp", self.config["intermediate_size"])

    def mlp(self, prefix, width, gain=0.5, grid=None, names=("gate_proj", "up_proj", "down_proj")):
        gate, up, down = names
        self.matrix(f"{prefix}.{gate}", (width, self.hidden), grid=grid)
        self.matrix(f"{prefix}.{up}", (width, self.hidden), grid=grid)
        self.matrix(f"{prefix}.{down}", (self.hidden, width), gain * SMALL, grid)

    def mixture(self, prefix, count, width, **options):
        self.matrix(f"{prefix}.gate", (count, self.hidden), grid=self.tables)
        for expert in range(count):
            self.mlp(f"{prefix}.experts.{expert}", width, grid=self.experts, **options)

    def routing_bias(self, prefix, count):
        self.draw(f"{prefix}.e_score_correction_bias", weights.f32, (count,), 0.15)


class Llama(Model):
    pass


class Qwen3(Model):
    def attention(self, prefix):
        super().attention(prefix)
        self.norm(f"{prefix}.q_norm", self.config["head_dim"], SHARPNESS)
        self.norm(f"{prefix}.k_norm", self.config["head_dim"])


class Qwen3Moe(Qwen3):
    def feed_forward(self, layer, index):
        config = self.config
        if index in config["mlp_only_layers"] or (index + 1) % config["decoder_sparse_step"]:
            super().feed_forward(layer, index)
        else:
            self.mixture(f"{layer}.mlp", config["num_experts"], config["moe_intermediate_size"])


class MiniMax(Model):
    def attention(self, prefix):
        super().attention(prefix)
        self.norm(f"{prefix}.q_norm", len(self.values[f"{prefix}.q_proj.weight"]), SHARPNESS)
        self.norm(f"{prefix}.k_norm", len(self.values[f"{prefix}.k_proj.weight"]))

    def feed_forward(self, layer, index):
        prefix, count = f"{layer}.block_sparse_moe", self.config["num_local_experts"]
        self.mixture(prefix, count, self.config["intermediate_size"], names=("w1", "w3", "w2"))
        self.routing_bias(prefix, count)


class DeepSeek(Model):
    def attention(self, prefix):
        config = self.config
        heads, q_rank = config["num_attention_heads"], config["q_lora_rank"]
        nope, rope = config["qk_nope_head_dim"], config["qk_rope_head_dim"]
        latent, value = config["kv_lora_rank"], config["v_head_dim"]
        q_gain = SHARPNESS / 2 if config.get("rope_scaling") else SHARPNESS  # YaRN doubles scores
        if q_rank is None:
            self.matrix(f"{prefix}.q_proj", (heads * (nope + rope), self.hidden), q_gain)
        else:
            self.matrix(f"{prefix}.q_a_proj", (q_rank, self.hidden), SMALL)
            self.norm(f"{prefix}.q_a_layernorm", q_rank)
            self.matrix(f"{prefix}.q_b_proj", (heads * (nope + rope), q_rank), q_gain)
        self.matrix(f"{prefix}.kv_a_proj_with_mqa", (latent + rope, self.hidden))
        self.values[f"{prefix}.kv_a_proj_with_mqa.weight"][:latent] *= np.float32(SMALL)
        self.norm(f"{prefix}.kv_a_layernorm", latent)
        self.matrix(f"{prefix}.kv_b_proj", (heads * (nope + value), latent))
        self.matrix(f"{prefix}.o_proj", (self.hidden, heads * value), SMALL)

    def feed_forward(self, layer, index):
        config = self.config
        if index < config["first_k_dense_replace"]:
            super().feed_forward(layer, index)
            return
        count, width = config["n_routed_experts"], config["moe_intermediate_size"]
        self.mixture(f"{layer}.mlp", count, width, gain=0.5 / config["routed_scaling_factor"])
        self.routing_bias(f"{layer}.mlp.gate", count)
        self.mlp(f"{layer}.mlp.shared_experts", width * config["n_shared_experts"])
