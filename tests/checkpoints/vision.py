"""The tiny Kimi with a tiny vision tower, pictures for it, and transformers' logits for those.

    model = vision.folder().write(tmp_path)          # the vendor's layout; also vision.resaved()
    model = vision.text_gguf().write(tmp_path)       # with --mmproj vision.mmproj().write(tmp_path)
    tokens, flags, logits = vision.scene("images", tmp_path)   # for `synod debug logits`

`with_tower` gives the same kind of tower to any other folder, such as a scripted model.
"""

import copy
import dataclasses
import functools
import hashlib
import json
import math
import subprocess
from dataclasses import dataclass

import gguf
import numpy as np
from gguf import GGMLQuantizationType as Type
from PIL import Image

from . import FIXTURES, build, encode, folders, ggufs, models, weights
from .architectures import SHARPNESS, SMALL
from .vocabulary import Vocabulary

# Heads have their real size. As in the real tower, the inner width fills no whole Q8_0 blocks.
WIDTH, HEADS, INNER, LAYERS, PATCH, TABLE, FRAMES = 288, 4, 176, 2, 14, 6, 4
PROCESSOR = {
    "in_patch_limit": 120,
    "patch_limit_on_one_side": 512,
    "patch_size": PATCH,
    "merge_kernel_size": 2,
    "image_mean": [0.5, 0.4375, 0.5625],
    "image_std": [0.5, 0.5625, 0.4375],
    "in_patch_limit_each_frame": 64,
    "sample_fps": 2.0,
    "temporal_merge_kernel_size": FRAMES,
    "timestamp_mode": "hh:mm:ss.fff",
    "fixed_output_tokens": None,
    "in_patch_limit_video": None,
    "max_num_frames_each_video": None,
}

MARKERS = ["<|media_begin|>", "<|media_content|>", "<|media_end|>", "<|media_pad|>"]
TEMPLATE = (
    "{% for message in messages %}<|im_start|>{{ message['role'] }}\n"
    "{% if message['content'] is string %}{{ message['content'] }}{% else %}"
    "{% for part in message['content'] %}"
    "{% if part['type'] in ['image', 'image_url'] %}"
    "<|media_begin|>image<|media_content|><|media_pad|><|media_end|>\n"
    "{% elif part['type'] in ['video', 'video_url'] %}<|kimi_k25_video_placeholder|>\n"
    "{% else %}{{ part['text'] }}{% endif %}"
    "{% endfor %}{% endif %}<|im_end|>\n"
    "{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
VOCABULARY = Vocabulary(models.KIMI["vocab_size"], MARKERS, TEMPLATE)
PAD = VOCABULARY.bos - 1

# Each picture's frames, width and height. The position table is shrunk for some and stretched for
# others. One image has the table's own size, one needs padding, and one is over the patch limit.
# The video makes chunks of four frames and of two.
SCENES = {
    "images": [(1, 84, 84), (1, 131, 45), (1, 9, 20), (1, 190, 333)],
    "video": [(1, 56, 28), (6, 112, 50)],
}


@functools.cache
def tower_values(hidden):
    """F32 values under the vendor's names, for a text model of this width."""
    values = {}

    def affine(name, rows, columns, gain=1.0):
        whole_groups = math.ceil(columns / weights.GROUP) * weights.GROUP
        drawn = weights.int8(name, (rows, whole_groups), gain / math.sqrt(columns))
        values[f"{name}.weight"] = np.ascontiguousarray(drawn[:, :columns])
        values[f"{name}.bias"] = weights.norm(f"{name} bias", rows, 0) * np.float32(min(gain, 1))

    def norm(name):
        values[f"{name}.weight"] = weights.norm(name, WIDTH, 1)
        values[f"{name}.bias"] = weights.norm(f"{name} bias", WIDTH, 0)

    embed = "vision_tower.patch_embed"
    affine(f"{embed}.proj", WIDTH, 3 * PATCH * PATCH)
    values[f"{embed}.proj.weight"] = values[f"{embed}.proj.weight"].reshape(-1, 3, PATCH, PATCH)
    table = weights.int8(f"{embed}.pos_emb", (TABLE * TABLE, WIDTH), 0.5)
    values[f"{embed}.pos_emb.weight"] = table.reshape(TABLE, TABLE, WIDTH)
    for index in range(LAYERS):
        block = f"vision_tower.encoder.blocks.{index}"
        norm(f"{block}.norm0")
        affine(f"{block}.wqkv", 3 * WIDTH, WIDTH, math.sqrt(SHARPNESS))
        affine(f"{block}.wo", WIDTH, WIDTH)
        norm(f"{block}.norm1")
        # The two GELUs differ most near 2 and -2, and these blocks carry most of the residual.
        affine(f"{block}.mlp.fc0", INNER, WIDTH, 1.5)
        affine(f"{block}.mlp.fc1", WIDTH, INNER, 1.5)
    norm("vision_tower.encoder.final_layernorm")
    norm("mm_projector.pre_norm")
    affine("mm_projector.proj.0", 4 * WIDTH, 4 * WIDTH, 1.5)
    affine("mm_projector.proj.2", hidden, 4 * WIDTH, SMALL)
    return values


def reorder_heads(name, array, axes):
    """A head's q and k rows are (frequency, axis, member of the pair) in the vendor's files."""
    if ".wqkv." not in name:
        return array
    order = np.arange(2 * WIDTH).reshape(2 * HEADS, -1, 2, 2).transpose(0, *axes).ravel()
    return array[np.concatenate([order, np.arange(2 * WIDTH, 3 * WIDTH)])]


def renamed(name, changes):
    """Tries every change against the original name, so that they do not feed each other."""
    parts = [name]
    for old, new in changes.items():
        if old in parts[-1]:
            before, after = parts.pop().split(old, 1)
            parts += [before, new, after]
    return "".join(parts)


@dataclass
class SeeingFolder(folders.Folder):
    processor: dict = None  # preprocessor_config.json

    def write(self, folder):
        super().write(folder)
        if self.processor is not None:
            (folder / "preprocessor_config.json").write_text(json.dumps(self.processor))
        return folder


def with_tower(text, pad, dtype=encode.BF16):
    """`text` is a Folder, flat or nested, in which the token `pad` stands for pictures."""
    config = text.config
    if "text_config" not in config:
        config = {"model_type": "kimi_k25", "text_config": config}
    hidden = config["text_config"]["hidden_size"]
    vision_config = {
        "init_pos_emb_height": TABLE,
        "init_pos_emb_width": TABLE,
        "init_pos_emb_time": FRAMES,
        "merge_kernel_size": [2, 2],
        "merge_type": "sd2_tpool",
        "mm_hidden_size": WIDTH,
        "mm_projector_type": "patchmerger",
        "patch_size": PATCH,
        "pos_emb_type": "divided_fixed",
        "projector_hidden_act": "gelu",
        "projector_ln_eps": 1e-5,
        "text_hidden_size": hidden,
        "video_attn_type": "spatial_temporal",
        "vt_hidden_size": WIDTH,
        "vt_intermediate_size": INNER,
        "vt_num_attention_heads": HEADS,
        "vt_num_hidden_layers": LAYERS,
    }
    tower = {name: encode.exactly(array, dtype) for name, array in tower_values(hidden).items()}
    return SeeingFolder(
        config | {"media_placeholder_token_id": pad, "vision_config": vision_config},
        text.tensors | tower,
        text.vocabulary,
        text.shards,
        text.tiktoken,
        {"media_proc_cfg": copy.deepcopy(PROCESSOR)},
    )


def folder():
    return with_tower(dataclasses.replace(build("kimi"), vocabulary=VOCABULARY), PAD)


def transformers_keys():
    """What transformers reads in place of the vendor's settings."""
    sizes = {"hidden_size": WIDTH, "intermediate_size": INNER, "num_attention_heads": HEADS}
    table = {"pos_emb_height": TABLE, "pos_emb_width": TABLE, "pos_emb_time": FRAMES}
    tower = sizes | table | {"num_hidden_layers": LAYERS, "patch_size": PATCH}
    return {"image_token_id": PAD, "projection_hidden_size": WIDTH, "vision_config": tower}


def resaved():
    """With the settings, names and order of rows that transformers has in memory."""
    text = build("kimi-resaved")
    changes = {
        "encoder.blocks": "layers",
        "encoder.": "",
        "pos_emb.weight": "pos_emb.position_embeddings",
        "projector.proj.0": "projector.in_proj",
        "projector.proj.2": "projector.out_proj",
        ".wo.": ".attn.proj.",
    } | {"norm0": "norm1", "norm1": "norm2", "fc0": "fc1", "fc1": "fc2"}
    for source, values in tower_values(models.KIMI["hidden_size"]).items():
        name, array = "model." + renamed(source, changes), reorder_heads(source, values, (3, 1, 2))
        if "wqkv" in name:
            parts = zip("qkv", np.split(array, 3), strict=True)
            text.tensors |= {name.replace("wqkv", f"attn.{n}_proj"): part for n, part in parts}
        else:
            text.tensors[name] = array
    processor = {key: PROCESSOR[key] for key in ("image_mean", "image_std", "patch_size")}
    processor |= {"max_patches": PROCESSOR["in_patch_limit"], "merge_size": 2}
    config = text.config | transformers_keys()
    return SeeingFolder(config, text.tensors, VOCABULARY, processor=processor)


def text_gguf():
    return dataclasses.replace(build("kimi-gguf"), vocabulary=VOCABULARY)


@dataclass
class Mmproj:
    config: dict  # every key
    tensors: dict  # (type, array), by name

    def write(self, folder):
        folder.mkdir(parents=True, exist_ok=True)
        writer = gguf.GGUFWriter(folder / "mmproj.gguf", "clip")
        for key, value in self.config.items():
            kind = gguf.GGUFValueType.get_type(value)
            unsigned = kind == gguf.GGUFValueType.INT32
            writer.add_key_value(key, value, gguf.GGUFValueType.UINT32 if unsigned else kind)
        for name, (type_, array) in self.tensors.items():
            writer.add_tensor(name, array, raw_dtype=type_)
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
        writer.close()
        return folder / "mmproj.gguf"


def mmproj(matrices="F16", hidden=models.KIMI["hidden_size"]):
    """As llama.cpp's converter writes it. The gguf library supplies the names."""
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.MMPROJ, LAYERS + 1)  # mm.2 is a "block"
    tensors = {}
    for source, values in tower_values(hidden).items():
        known = source.replace("projector.proj.", "projector.proj.linear_").replace("r_0", "r_1")
        type_ = Type[matrices] if values.ndim == 2 else Type.F32
        if values.ndim == 4 or (type_ == Type.Q8_0 and values.shape[1] % weights.GROUP):
            type_ = Type.F16
        array = ggufs.ENCODERS[type_](reorder_heads(source, values, (2, 1, 3)))
        tensors[names.get_name(known, try_suffixes=(".weight", ".bias"))] = type_, array
    vision = {
        "embedding_length": WIDTH,
        "feed_forward_length": INNER,
        "block_count": LAYERS,
        "attention.head_count": HEADS,
        "attention.layer_norm_epsilon": 1e-5,
        "patch_size": PATCH,
        "image_size": TABLE * PATCH,
        "projection_dim": hidden,
        "projector.scale_factor": 2,
        "image_mean": PROCESSOR["image_mean"],
        "image_std": PROCESSOR["image_std"],
        "image_min_pixels": 8 * PATCH**2,
        "image_max_pixels": PROCESSOR["in_patch_limit"] * PATCH**2,
    }
    config = {
        "general.type": "mmproj",
        "clip.projector_type": "kimik25",
        "clip.has_vision_encoder": True,
        "clip.use_gelu": True,
        "vision.pos_emb_height": TABLE,
        "vision.pos_emb_width": TABLE,
        "vision.pos_emb_time": FRAMES,
    }
    return Mmproj(config | {f"clip.vision.{key}": value for key, value in vision.items()}, tensors)


def pictures(name):
    """Each is [frames, height, width, RGB]: noise, so that no pixel can stand in for another."""
    return [
        weights.random_bytes(f"{name} {index}", (frames, height, width, 3)).astype(np.uint8)
        for index, (frames, width, height) in enumerate(SCENES[name])
    ]


def scene_tokens(name):
    """Text around one pad for each image or chunk. Two of the pads are neighbours."""
    clips = sum(math.ceil(frames / FRAMES) for frames, _, _ in SCENES[name])
    text = weights.random_bytes(f"{name} text", (clips + 1, 3)).tolist()
    text[2] = []
    return [token for words in text for token in [PAD, *words]][1:]


def checksum():
    digest = hashlib.sha256((models.model("kimi").checksum() + repr((PROCESSOR, SCENES))).encode())
    for values in tower_values(models.KIMI["hidden_size"]).values():
        digest.update(values.tobytes())
    return digest.hexdigest()


def write_picture(frames, stem):
    """Without loss, and at the rate at which every frame is sampled. Returns its flag and path."""
    if len(frames) == 1:
        Image.fromarray(frames[0]).save(stem.with_suffix(".png"))
        return ["--image", stem.with_suffix(".png")]
    size = f"{frames.shape[2]}x{frames.shape[1]}"
    source = ["-f", "rawvideo", "-pix_fmt", "rgb24", "-s", size, "-r", "2", "-i", "-"]
    command = ["ffmpeg", "-v", "error", "-y", *source, "-c:v", "png", stem.with_suffix(".mov")]
    subprocess.run(command, input=frames.tobytes(), check=True)
    return ["--video", stem.with_suffix(".mov")]


def scene(name, folder):
    """Writes its pictures. Returns its tokens, the flags that name them, and the logits."""
    flags = []
    for index, frames in enumerate(pictures(name)):
        flags += write_picture(frames, folder / f"{name}-{index}")
    with np.load(FIXTURES / "vision.npz") as fixture:
        assert str(fixture["checksum"]) == checksum(), (
            "the vision model is not the one that its fixture was made from: see docs/testing.md"
        )
        return scene_tokens(name), flags, fixture[name]
