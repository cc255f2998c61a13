"""A model as GGUF files, with the names, keys and row orders of llama.cpp's converter."""

import math
import re
from dataclasses import dataclass

import gguf
import numpy as np
from gguf import GGMLQuantizationType as Type

from . import encode
from .folders import fuse_gate_up, stack_experts
from .vocabulary import Vocabulary

ARCHITECTURES = {
    "kimi_k2": gguf.MODEL_ARCH.DEEPSEEK2,
    "deepseek_v3": gguf.MODEL_ARCH.DEEPSEEK2,
    "minimax_m2": gguf.MODEL_ARCH.MINIMAXM2,
    "llama": gguf.MODEL_ARCH.LLAMA,
    "qwen3": gguf.MODEL_ARCH.QWEN3,
    "qwen3_moe": gguf.MODEL_ARCH.QWEN3MOE,
}
ENCODERS = {
    Type.F32: lambda values: values,
    Type.F16: lambda values: encode.exactly(values, np.float16),
    Type.BF16: lambda values: encode.exactly(values, encode.BF16).view(np.uint8),
    Type.Q4_0: encode.q4_0,
    Type.Q8_0: encode.q8_0,
}
# Keys that are copied from config.json when it has them.
KEYS = {
    "num_hidden_layers": "block_count",
    "max_position_embeddings": "context_length",
    "hidden_size": "embedding_length",
    "intermediate_size": "feed_forward_length",
    "num_attention_heads": "attention.head_count",
    "num_key_value_heads": "attention.head_count_kv",
    "rms_norm_eps": "attention.layer_norm_rms_epsilon",
    "q_lora_rank": "attention.q_lora_rank",
    "kv_lora_rank": "attention.kv_lora_rank",
    "first_k_dense_replace": "leading_dense_block_count",
    "n_routed_experts": "expert_count",
    "num_experts": "expert_count",
    "num_local_experts": "expert_count",
    "num_experts_per_tok": "expert_used_count",
    "n_group": "expert_group_count",
    "topk_group": "expert_group_used_count",
    "n_shared_experts": "expert_shared_count",
    "moe_intermediate_size": "expert_feed_forward_length",
    "routed_scaling_factor": "expert_weights_scale",
    "qk_rope_head_dim": "rope.dimension_count",
    "rotary_dim": "rope.dimension_count",
}
SCALING_KEYS = {
    "factor": "factor",
    "original_max_position_embeddings": "original_context_length",
    "beta_fast": "yarn_beta_fast",
    "beta_slow": "yarn_beta_slow",
}


@dataclass
class Gguf:
    architecture: str
    config: dict  # the keys under the architecture's name
    tensors: dict  # (type, array), by name; a uint8 array holds each row's bytes
    vocabulary: Vocabulary
    tensors_per_shard: int = 0

    def write(self, folder):
        """Returns the path to give to Synod."""
        folder.mkdir(parents=True, exist_ok=True)
        path = folder / "model.gguf"
        writer = gguf.GGUFWriter(path, self.architecture, split_max_tensors=self.tensors_per_shard)
        adders = {
            bool: writer.add_bool,
            int: writer.add_uint32,
            float: writer.add_float32,
            str: writer.add_string,
            list: writer.add_array,
        }
        for key, value in self.config.items():
            adders[type(value)](f"{self.architecture}.{key}", value)
        writer.add_quantization_version(gguf.GGML_QUANT_VERSION)
        add_tokenizer(writer, self.vocabulary)
        for name, (type_, array) in self.tensors.items():
            writer.add_tensor(name, array, raw_dtype=type_)
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
        writer.close()
        return writer.format_shard_names(path)[0]


def add_tokenizer(writer, vocabulary):
    kinds = [gguf.TokenType.NORMAL] * len(vocabulary.ordinary)
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("gpt-2")
    writer.add_token_list(vocabulary.ordinary + list(vocabulary.specials.values()))
    writer.add_token_types(kinds + [gguf.TokenType.CONTROL] * len(vocabulary.specials))
    writer.add_token_merges(vocabulary.merges)
    writer.add_bos_token_id(vocabulary.bos)
    writer.add_eos_token_id(vocabulary.eos)
    writer.add_add_bos_token(False)
    writer.add_chat_template(vocabulary.template)


def metadata(config, flavour):
    keys = {key: config[name] for name, key in KEYS.items() if config.get(name) is not None}
    keys["rope.freq_base"] = float(config["rope_theta"])
    if "head_dim" in config:
        keys["attention.key_length"] = keys["attention.value_length"] = config["head_dim"]
    if config.get("scoring_func") == "sigmoid":
        keys["expert_gating_func"] = 2
    scaling = config.get("rope_scaling") or {}
    if (kind := scaling.get("rope_type", scaling.get("type"))) in ("yarn", "linear"):
        keys["rope.scaling.type"] = kind
        keys |= {f"rope.scaling.{k}": scaling[n] for n, k in SCALING_KEYS.items() if n in scaling}
    if "mscale_all_dim" in scaling:
        keys["rope.scaling.yarn_log_multiplier"] = 0.1 * scaling["mscale_all_dim"]

    if config["model_type"] == "llama":
        keys["vocab_size"] = config["vocab_size"]
        keys["rope.dimension_count"] = config["hidden_size"] // config["num_attention_heads"]
    elif config["model_type"] == "minimax_m2":
        keys["expert_feed_forward_length"] = config["intermediate_size"]
    elif "kv_lora_rank" in config:
        keys |= latent_metadata(config, flavour)
    if flavour == "old":
        keys = {key: value for key, value in keys.items() if not re.search("group|beta", key)}
    return keys


def latent_metadata(config, flavour):
    latent, rope = config["kv_lora_rank"], config["qk_rope_head_dim"]
    key, value = config["qk_nope_head_dim"] + rope, config["v_head_dim"]
    keys = {"vocab_size": config["vocab_size"], "expert_weights_norm": config["norm_topk_prob"]}
    if flavour != "current":
        return keys | {"attention.key_length": key, "attention.value_length": value}
    return keys | {
        "attention.head_count_kv": 1,
        "attention.key_length": latent + rope,
        "attention.value_length": latent,
        "attention.key_length_mla": key,
        "attention.value_length_mla": value,
    }


def split_kv_b(tensors, config, flavour):
    for name in [name for name in tensors if "kv_b_proj" in name]:
        latent, nope = config["kv_lora_rank"], config["qk_nope_head_dim"]
        heads = tensors[name].reshape(config["num_attention_heads"], -1, latent)
        keys, values = heads[:, :nope].transpose(0, 2, 1), heads[:, nope:]
        if flavour == "ik":
            keys, values = keys.reshape(-1, nope), values.reshape(-1, latent)
        else:
            del tensors[name]
        tensors[name.replace("kv_b", "k_b")] = keys
        tensors[name.replace("kv_b", "v_b")] = values


def interleave_rope_pairs(tensors, config):
    """Llama's GGUF rope turns adjacent rows, so a head's rows i and i + half become neighbours."""
    head = config["hidden_size"] // config["num_attention_heads"]
    order = np.arange(head).reshape(2, -1).T.ravel()
    for name, values in tensors.items():
        if re.search(r"\.[qk]_proj", name):
            tensors[name] = values.reshape(-1, head, values.shape[1])[:, order].reshape(
                values.shape
            )


def llama3_divisors(config):
    """What each rope frequency is divided by: 1 for fast ones, `factor` for slow ones."""
    scaling, pairs = config["rope_scaling"], config["head_dim"] // 2
    frequencies = config["rope_theta"] ** -(np.arange(pairs) / pairs)
    turns = frequencies * scaling["original_max_position_embeddings"] / (2 * math.pi)
    band = scaling["low_freq_factor"], scaling["high_freq_factor"]
    return (1 / np.interp(turns, band, (1 / scaling["factor"], 1))).astype(np.float32)


def convert(model, default, types=None, flavour="current", fused=False, tensors_per_shard=0):
    """Matrices take the type of the first pattern in `types` that is in their name, or `default`.

    `flavour` is that of latent attention: "current", "old" or "ik" (ik_llama.cpp's converter).
    """
    config = model.config
    architecture = ARCHITECTURES[config["model_type"]]
    values = stack_experts(model.values)
    if fused:
        values = fuse_gate_up(values)
    if flavour != "old":
        split_kv_b(values, config, flavour)
    if architecture == gguf.MODEL_ARCH.LLAMA:
        interleave_rope_pairs(values, config)

    names = gguf.get_tensor_name_map(architecture, config["num_hidden_layers"])
    tensors = {}
    if "llama3" in (config.get("rope_scaling") or {}).values():
        tensors["rope_freqs.weight"] = Type.F32, llama3_divisors(config)
    for source, array in values.items():
        if source.endswith("e_score_correction_bias"):
            name = f"blk.{source.split('.')[2]}.exp_probs_b.bias"
        elif source.endswith("gate_up_proj"):
            name = f"blk.{source.split('.')[2]}.ffn_gate_up_exps.weight"
        else:
            name = names[source.removesuffix(".weight")] + ".weight"
        chosen = (type_ for pattern, type_ in (types or {}).items() if pattern in name)
        exact = array.ndim == 1 or "ffn_gate_inp" in name
        type_ = Type.F32 if exact else Type[next(chosen, default)]
        tensors[name] = type_, ENCODERS[type_](np.ascontiguousarray(array))
    return Gguf(
        gguf.MODEL_ARCH_NAMES[architecture],
        metadata(config, flavour),
        tensors,
        Vocabulary(config["vocab_size"]),
        tensors_per_shard,
    )
