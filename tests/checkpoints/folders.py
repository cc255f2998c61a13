"""A model as a safetensors folder, in the layouts that vendors and transformers write."""

import json
import re
from dataclasses import dataclass

import numpy as np
from safetensors.numpy import save_file

from . import encode, weights
from .encode import BF16
from .vocabulary import Vocabulary

INT4_SCHEME = {
    "config_groups": {
        "group_0": {
            "input_activations": None,
            "output_activations": None,
            "targets": ["Linear"],
            "weights": {
                "actorder": None,
                "block_structure": None,
                "dynamic": False,
                "group_size": 32,
                "num_bits": 4,
                "strategy": "group",
                "symmetric": True,
                "type": "int",
            },
        }
    },
    "format": "pack-quantized",
    "ignore": [
        "lm_head",
        "re:.*self_attn.*",
        "re:.*shared_experts.*",
        r"re:.*mlp\.(gate|up|gate_up|down)_proj.*",
    ],
    "kv_cache_scheme": None,
    "quant_method": "compressed-tensors",
    "quantization_status": "compressed",
}
FP8_SCHEME = {
    "activation_scheme": "dynamic",
    "fmt": "e4m3",
    "quant_method": "fp8",
    "weight_block_size": [128, 128],
}
QUANTIZED = {weights.int4: (encode.int4, INT4_SCHEME), weights.fp8: (encode.fp8, FP8_SCHEME)}
ALWAYS_F32 = ("e_score_correction_bias", "block_sparse_moe.gate.weight")


@dataclass
class Folder:
    config: dict  # config.json
    tensors: dict  # arrays as stored, by name
    vocabulary: Vocabulary
    shards: int = 1
    tiktoken: bool = False

    def write(self, folder):
        """Returns the path to give to Synod."""
        folder.mkdir(parents=True, exist_ok=True)
        texts = self.vocabulary.files(self.tiktoken)
        texts["config.json"] = json.dumps(self.config, indent=2)
        names, places = sorted(self.tensors), {}
        for shard in range(self.shards):
            number = f"-{shard + 1:05}-of-{self.shards:06}" if self.shards > 1 else ""
            file = f"model{number}.safetensors"
            # Cuts fall anywhere, also between the pieces of one weight.
            held = names[
                len(names) * shard // self.shards : len(names) * (shard + 1) // self.shards
            ]
            arrays = {name: np.ascontiguousarray(self.tensors[name]) for name in held}
            save_file(arrays, folder / file, metadata={"format": "pt"})
            places |= dict.fromkeys(held, file)
        if self.shards > 1:
            size = sum(array.nbytes for array in self.tensors.values())
            index = {"metadata": {"total_size": size}, "weight_map": places}
            texts["model.safetensors.index.json"] = json.dumps(index)
        for name, text in texts.items():
            (folder / name).write_text(text, encoding="utf-8")
        return folder


def floats(model, dtype=np.float32):
    """No quantization, whatever grids the values lie on."""
    return flat(model, dtype, quantized=False)


def flat(model, dtype=BF16, quantized=True, **options):
    vocabulary = Vocabulary(model.config["vocab_size"])
    config = model.config | {"torch_dtype": np.dtype(dtype).name}
    if config["model_type"] != "minimax_m2":  # whose config names no token
        config |= {"bos_token_id": vocabulary.bos, "eos_token_id": vocabulary.eos}
    tensors = {}
    for name, values in model.values.items():
        if quantized and model.grids.get(name) in QUANTIZED:
            encoder, config["quantization_config"] = QUANTIZED[model.grids[name]]
            tensors |= {name + suffix: piece for suffix, piece in encoder(values).items()}
        else:
            tensors[name] = values if name.endswith(ALWAYS_F32) else encode.exactly(values, dtype)
    return Folder(config, tensors, vocabulary, **options)


def kimi_k25(model):
    """The text model nested as in Kimi-K2.5. vision.py adds the tower."""
    folder = flat(model, shards=4, tiktoken=True)
    folder.tensors = {f"language_model.{name}": array for name, array in folder.tensors.items()}
    folder.config = {
        "architectures": ["KimiK25ForConditionalGeneration"],
        "model_type": "kimi_k25",
        "bos_token_id": folder.vocabulary.bos,
        "eos_token_id": folder.vocabulary.eos,
        "text_config": folder.config | {"top_k": 50, "max_length": 20},
        "tie_word_embeddings": False,
    }
    return folder


def deepseek_v3(model):
    """With a draft layer after the last one."""
    folder = flat(model, shards=3)
    layers, hidden = model.config["num_hidden_layers"], model.hidden
    last, draft = f"model.layers.{layers - 1}.", f"model.layers.{layers}."
    folder.tensors |= {
        name.replace(last, draft): array for name, array in folder.tensors.items() if last in name
    }
    table = (model.config["vocab_size"], hidden)
    shapes = {"embed_tokens": table, "shared_head.head": table, "eh_proj": (hidden, 2 * hidden)}
    shapes |= dict.fromkeys(["enorm", "hnorm", "shared_head.norm"], hidden)
    folder.tensors |= {f"{draft}{name}.weight": np.ones(s, BF16) for name, s in shapes.items()}
    return folder


def with_rope_buffers(model):
    """Old versions of transformers saved each layer's frequencies, and all versions ignore them."""
    folder = flat(model)
    for index in range(model.config["num_hidden_layers"]):
        folder.tensors[f"model.layers.{index}.self_attn.rotary_emb.inv_freq"] = np.ones(32, BF16)
    return folder


def minimax_m2(model):
    folder = flat(model, shards=3)
    folder.config["quantization_config"] = FP8_SCHEME | {
        "fmt": "float8_e4m3fn",
        "modules_to_not_convert": ["gate", "e_score_correction_bias", "lm_head"],
    }
    return folder


def stack_experts(tensors):
    """Replaces each layer's experts by `mlp.experts.{gate,up,down}_proj`, expert outermost."""
    roles = {"w1": "gate_proj", "w3": "up_proj", "w2": "down_proj"}
    result, stacks = {}, {}
    for stored, array in tensors.items():
        name = stored.replace("block_sparse_moe", "mlp")
        if match := re.fullmatch(r"(.*\.experts)\.(\d+)\.(\w+)\.weight", name):
            prefix, expert, role = match.groups()
            stacks.setdefault(f"{prefix}.{roles.get(role, role)}", {})[int(expert)] = array
        else:
            result[name] = array
    for name, experts in stacks.items():
        result[name] = np.stack([experts[expert] for expert in range(len(experts))])
    return result


def fuse_gate_up(tensors):
    """Joins stacked experts into `gate_up_proj`, each expert's gate rows first."""
    result = dict(tensors)
    for name in tensors:
        if name.endswith("experts.gate_proj"):
            halves = result.pop(name), result.pop(name.replace("gate_proj", "up_proj"))
            result[name.replace("gate_proj", "gate_up_proj")] = np.concatenate(halves, axis=1)
    return result


def resaved(model, dtype=BF16):
    """As transformers 5 spells the config, with the tensors as it holds them in memory."""
    folder = floats(model, dtype)
    folder.tensors = fuse_gate_up(stack_experts(folder.tensors))
    config = folder.config
    config["dtype"] = config.pop("torch_dtype")
    rope = dict(config.pop("rope_scaling", None) or {}, rope_theta=config.pop("rope_theta"))
    rope.setdefault("rope_type", rope.get("type", "default"))
    config["rope_parameters"] = rope
    if "rotary_dim" in config:
        rope["partial_rotary_factor"] = config.pop("rotary_dim") / config["head_dim"]
    if "num_experts" in config:
        config["num_local_experts"] = config.pop("num_experts")
    if "kv_lora_rank" in config:
        config |= {"model_type": "deepseek_v3", "rope_interleave": True}
        config |= {"head_dim": config["qk_rope_head_dim"], "qk_head_dim": 192}
    return folder


def kimi_k25_resaved(model):
    folder = resaved(model, np.float16)
    folder.tensors = {
        re.sub(r"^model\.", "model.language_model.", name): array
        for name, array in folder.tensors.items()
    }
    folder.config = {
        "architectures": ["Kimi_K25ForConditionalGeneration"],
        "model_type": "kimi_k25",
        "text_config": folder.config,
        "tie_word_embeddings": False,
    }
    return folder
