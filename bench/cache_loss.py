#!/usr/bin/env python3
"""Measure what each type of attention cache costs a model on a text, against F16."""

from __future__ import annotations

import argparse
import json
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import numpy.typing as npt

SYNOD = Path(__file__).resolve().parent.parent / "build" / "bin" / "synod"
TYPES = (("f16", "f16"), ("q8_0", "q8_0"), ("q8_0", "q4_0"), ("q4_0", "q4_0"))


def log_probabilities(
    model: str, tokens: list[int], keys: str, values: str
) -> npt.NDArray[np.float32]:
    with tempfile.TemporaryDirectory() as folder:
        ids, out = Path(folder, "tokens.txt"), Path(folder, "logits.npy")
        ids.write_text(" ".join(map(str, tokens)))
        command = [str(SYNOD), "debug", "logits", model, "--tokens", str(ids), "-o", str(out)]
        subprocess.run([*command, "--chunk", "256", "-ctk", keys, "-ctv", values], check=True)
        logits: npt.NDArray[np.float32] = np.load(out)[:-1]
    logits -= logits.max(axis=1, keepdims=True)
    logits -= np.log(np.exp(logits).sum(axis=1, keepdims=True))
    return logits


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("text")
    parser.add_argument("--tokens", type=int, default=2048, help="the most to take of the text")
    options = parser.parse_args()
    ids = subprocess.check_output([SYNOD, "tokenize", options.model, "-f", options.text])
    tokens = json.loads(ids)[: options.tokens]

    print(f"{len(tokens)} tokens\n")
    print("| Keys | Values | Perplexity | KL divergence | Same top token |\n|---|---|---|---|---|")
    exact = None
    for keys, values in TYPES:
        got = log_probabilities(options.model, tokens, keys, values)
        exact = got if exact is None else exact
        perplexity = np.exp(-got[np.arange(len(got)), tokens[1:]].mean())
        divergence = (np.exp(exact) * (exact - got)).sum(axis=1).mean()
        same = (got.argmax(axis=1) == exact.argmax(axis=1)).mean()
        print(f"| {keys} | {values} | {perplexity:.2f} | {divergence:.4f} | {same:.1%} |")


if __name__ == "__main__":
    main()
