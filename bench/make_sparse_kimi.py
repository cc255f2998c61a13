#!/usr/bin/env python3
"""Write a full-size Kimi-K2.5 folder whose weights are holes in sparse files.

It has the real model's 64 shards, 208,550 tensors and 595 GB, and takes about 330 MB of disk: the
headers, and a page for each `weight_shape`. All weights read as zero. It is for measuring how
Synod opens and pages a model of that size.
"""

from __future__ import annotations

import argparse
import os
import shutil
from pathlib import Path
from typing import BinaryIO

import vendor_layout as layout

TOKENIZER_FILES = ("tiktoken.model", "tokenizer_config.json")
TOKEN_IDS = {"bos_token_id": 163584, "eos_token_id": 163585, "pad_token_id": 163839}


def leave_hole(out: BinaryIO, tensor: layout.Tensor) -> None:
    out.seek(tensor.nbytes, os.SEEK_CUR)


def write_sparse_kimi(folder: Path, compact: bool = False) -> None:
    """`compact` gathers the shapes at a shard's start: quick to write and delete, and to read."""
    config = layout.kimi_config(layers=61, dense_layers=1, experts=384, vocab=163840)
    config["text_config"] |= TOKEN_IDS
    config |= TOKEN_IDS
    config |= {"media_placeholder_token_id": 163605, "vision_config": layout.kimi_vision_config()}
    shards = [*layout.kimi_text_shards(config), *layout.kimi_vision_shards()]
    shards = [layout.as_shipped(shard) for shard in shards]
    if compact:
        shards = [sorted(shard, key=lambda tensor: not tensor.integers) for shard in shards]
    layout.write_folder(folder, config, shards, leave_hole)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="a new or empty folder")
    parser.add_argument("--tokenizer", type=Path, help="a folder to copy Kimi's tokenizer from")
    parser.add_argument("--chat-template", type=Path, help="a template file to copy")
    args = parser.parse_args()

    copies = {name: args.tokenizer / name for name in TOKENIZER_FILES} if args.tokenizer else {}
    if args.chat_template:
        copies["chat_template.jinja"] = args.chat_template
    for source in copies.values():
        if not source.is_file():
            parser.error(f"{source} is not a file")
    if any(args.folder.glob("*")):  # the shards have the real model's names
        parser.error(f"{args.folder} is not empty")

    write_sparse_kimi(args.folder)
    for name, source in copies.items():
        shutil.copyfile(source, args.folder / name)


if __name__ == "__main__":
    main()
