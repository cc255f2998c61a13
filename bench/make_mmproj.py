#!/usr/bin/env python3
"""Write an mmproj GGUF with the sizes of Kimi-K2.5's vision tower, and random weights.

Synod and llama.cpp both load it. It is for timing: see `bench_vision`.
"""

from __future__ import annotations

import argparse
import math
from collections.abc import Iterator
from pathlib import Path

import gguf
import numpy as np
from gguf import GGMLQuantizationType as Type

from make_slice import Kimi
from vendor_layout import PATCH, POSITION_GRID, VISION_FFN, VISION_HIDDEN, VISION_LAYERS

POOL = 1_000_003  # weights repeat after this many; a prime, so that rows do not


def layers_with_bias(layers: int) -> Iterator[tuple[str, tuple[int, ...]]]:
    width, merged = VISION_HIDDEN, 4 * VISION_HIDDEN
    yield "v.patch_embd", (width, 3, PATCH, PATCH)
    for index in range(layers):
        block = f"v.blk.{index}"
        yield from ((f"{block}.ln1", (width,)), (f"{block}.attn_qkv", (3 * width, width)))
        yield from ((f"{block}.attn_out", (width, width)), (f"{block}.ln2", (width,)))
        yield f"{block}.ffn_up", (VISION_FFN, width)
        yield f"{block}.ffn_down", (width, VISION_FFN)
    yield from (("v.post_ln", (width,)), ("mm.input_norm", (width,)))
    yield from (("mm.1", (merged, merged)), ("mm.2", (Kimi.HIDDEN, merged)))


def describe(writer: gguf.GGUFWriter, layers: int) -> None:
    writer.add_string("clip.projector_type", "kimik25")
    writer.add_bool("clip.has_vision_encoder", True)
    writer.add_bool("clip.use_gelu", True)
    writer.add_float32("clip.vision.attention.layer_norm_epsilon", 1e-5)
    for key in ("image_mean", "image_std"):
        writer.add_array(f"clip.vision.{key}", [0.5] * 3)
    sizes = {
        "embedding_length": VISION_HIDDEN,
        "feed_forward_length": VISION_FFN,
        "block_count": layers,
        "attention.head_count": 16,
        "patch_size": PATCH,
        "image_size": POSITION_GRID * PATCH,
        "projection_dim": Kimi.HIDDEN,
        "projector.scale_factor": 2,
        "image_min_pixels": 8 * PATCH**2,
        "image_max_pixels": 16384 * PATCH**2,
    }
    for key, size in sizes.items():
        writer.add_uint32(f"clip.vision.{key}", size)


def write_mmproj(path: Path, layers: int, matrices: Type) -> None:
    writer = gguf.GGUFWriter(path, "clip")
    describe(writer, layers)
    pool = np.random.default_rng(0).standard_normal(POOL, np.float32)

    def add(name: str, shape: tuple[int, ...], std: float, mean: float, type_: Type) -> None:
        values = np.resize(pool * np.float32(std) + np.float32(mean), shape)
        writer.add_tensor(name, gguf.quantize(values, type_), raw_dtype=type_)

    add("v.position_embd.weight", (POSITION_GRID, POSITION_GRID, VISION_HIDDEN), 0.5, 0, Type.F32)
    for name, shape in layers_with_bias(layers):
        if len(shape) == 1:
            add(f"{name}.weight", shape, 0.1, 1, Type.F32)
        else:
            fills_blocks = len(shape) == 2 and shape[1] % gguf.GGML_QUANT_SIZES[matrices][0] == 0
            std = math.prod(shape[1:]) ** -0.5
            add(f"{name}.weight", shape, std, 0, matrices if fills_blocks else Type.F16)
        add(f"{name}.bias", shape[:1], 0.1, 0, Type.F32)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path, help="a new file")
    parser.add_argument("--layers", type=int, default=VISION_LAYERS)
    parser.add_argument("--type", choices=["F16", "BF16", "Q8_0"], default="F16")
    args = parser.parse_args()
    if args.file.exists():
        parser.error(f"{args.file} exists")
    write_mmproj(args.file, args.layers, Type[args.type])


if __name__ == "__main__":
    main()
