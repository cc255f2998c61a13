#!/usr/bin/env python3
"""Write a slice's safetensors twin: the same sizes and statistics, in the vendor's format.

Kimi has INT4 experts and BF16 elsewhere; MiniMax has block FP8. The values are not the slice's,
and there is no tokenizer: a twin is for `synod bench`.
"""

from __future__ import annotations

import argparse
import math
from pathlib import Path
from typing import BinaryIO

import ml_dtypes
import numpy as np

import vendor_layout as layout
from make_slice import EXPERTS_USED, PRESETS, scaled_vocab

CHUNK = 1 << 20
POOL = 1 << 24


class RandomData:
    """Copies windows at random places of a few pools, which is as quick as the disk."""

    def __init__(self, seed: int) -> None:
        self.rng = np.random.Generator(np.random.SFC64(seed))
        self.normal = self.rng.standard_normal(POOL, np.float32)
        self.words = self.rng.integers(1 << 32, size=POOL, dtype=np.uint32)
        codes = (self.normal * layout.FP8_CODE_STD).clip(-448, 448)
        self.fp8 = codes.astype(ml_dtypes.float8_e4m3fn).view(np.uint8)

    def fill(self, out: BinaryIO, tensor: layout.Tensor) -> None:
        total = math.prod(tensor.shape)
        for done in range(0, total, CHUNK):
            start = int(self.rng.integers(POOL - CHUNK))
            window = slice(start, start + min(CHUNK, total - done))
            if tensor.dtype == "I32":
                out.write(self.words[window].data)
            elif tensor.dtype == "F8_E4M3":
                out.write(self.fp8[window].data)
            else:
                values = self.normal[window] * tensor.std + tensor.mean
                dtype = ml_dtypes.bfloat16 if tensor.dtype == "BF16" else np.float32
                out.write(values.astype(dtype).tobytes())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("preset", choices=PRESETS)
    parser.add_argument("folder", type=Path, help="a new or empty folder")
    parser.add_argument("--layers", type=int, help="kimi: 2, minimax: 3")
    parser.add_argument("--experts", type=int, help="kimi: 128 of the real 384, minimax: all 256")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()

    preset = PRESETS[args.preset]
    layers = preset.default_layers if args.layers is None else args.layers
    experts = preset.default_experts if args.experts is None else args.experts
    if layers < 1 or experts < EXPERTS_USED or args.seed < 0:
        parser.error(f"--layers must be at least 1, --experts {EXPERTS_USED} and --seed 0")
    if any(args.folder.glob("*")):
        parser.error(f"{args.folder} is not empty")

    vocab = scaled_vocab(preset, layers)
    if args.preset == "kimi":
        config = layout.kimi_config(layers, dense_layers=0, experts=experts, vocab=vocab)
        shards = layout.kimi_text_shards(config)
    else:
        config = layout.minimax_config(layers, experts, vocab)
        shards = layout.minimax_shards(config)
    ordered = [layout.as_shipped(shard) for shard in shards]
    layout.write_folder(args.folder, config, ordered, RandomData(args.seed).fill)


if __name__ == "__main__":
    main()
