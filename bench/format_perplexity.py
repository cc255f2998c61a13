"""Compares Synod's perplexity with llama.cpp's on files from llama.cpp's quantizer.

    format_perplexity.py LLAMA_CPP WORK_FOLDER Q4_K IQ2_XXS ...

The model is SmolLM2-135M-Instruct. Its width of 576 is padded with zeros to 768, since the
quantizer picks another type for rows that are not whole blocks of 256. Every matrix but the
embedding table, 80% of the weights, takes the tested type. Needs PyTorch and transformers. Files
in WORK_FOLDER are used again, and an i-quant takes minutes to make.
"""

from __future__ import annotations

import argparse
import importlib
import re
import struct
import subprocess
import sys
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from safetensors.numpy import save_file

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
WIDTHS = {576: 768, 192: 256}  # 12 query heads and 4 key heads, for 9 and 3
CONTEXT, CHUNKS = 512, 2
TEXT = Path("/usr/share/common-licenses/GPL-3")
CALIBRATION = Path("/usr/share/common-licenses/Apache-2.0")


def run(*command: object) -> str:
    done = subprocess.run([str(word) for word in command], capture_output=True, text=True)
    if done.returncode != 0:
        sys.exit(f"{command[0]} failed:\n{done.stderr[-2000:]}")
    return done.stdout + done.stderr


def padded(values: np.ndarray) -> np.ndarray:
    margins = [(0, WIDTHS.get(size, size) - size) for size in values.shape]
    return np.asarray(np.pad(values, margins))


def prepare(peer: Path, work: Path) -> None:
    """Writes the padded model, its importance matrix and the text's tokens."""
    # Loaded by name, since the test environment, where this file is checked, has no PyTorch.
    torch, transformers = map(importlib.import_module, ["torch", "transformers"])
    tokenizer = transformers.AutoTokenizer.from_pretrained(MODEL)
    model = transformers.AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32)
    np.save(work / "tokens.npy", tokenizer(TEXT.read_text()).input_ids)

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, model.config.num_hidden_layers)
    entries = []
    for path, module in model.named_modules():
        if path.endswith("_proj"):

            def record(_: object, inputs: tuple[Any], path: str = path) -> None:
                name = f"{names[path]}.weight".encode()
                squares = padded(inputs[0][0, 1:].square().mean(0).numpy()) + np.float32(1e-6)
                sizes = struct.pack("<ii", 1, squares.size)
                entries.append(struct.pack("<i", len(name)) + name + sizes + squares.tobytes())

            module.register_forward_pre_hook(record)
    with torch.no_grad():
        model.model(torch.tensor([tokenizer(CALIBRATION.read_text()).input_ids[:CONTEXT]]))
    (work / "imatrix.dat").write_bytes(struct.pack("<i", len(entries)) + b"".join(entries))

    # The zeros dilute each mean square, so the norms' weights and epsilon make up for them.
    share = 576 / 768
    tensors = {
        name: padded(values.numpy() * (share**0.5 if "norm" in name else 1))
        for name, values in model.state_dict().items()
        if name != "lm_head.weight"
    }
    sizes = {"hidden_size": 768, "num_attention_heads": 12, "num_key_value_heads": 4}
    model.config.update(sizes | {"rms_norm_eps": model.config.rms_norm_eps * share})
    folder = work / "padded"
    model.config.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    save_file(tensors, folder / "model.safetensors")
    converter = peer / "convert_hf_to_gguf.py"
    run(sys.executable, converter, folder, "--outtype", "f16", "--outfile", work / "F16.gguf")
    (folder / "model.safetensors").unlink()


def quantize(tools: Path, work: Path, kind: str) -> Path:
    path = work / f"{kind}.gguf"
    if not path.exists():
        flags = ["--imatrix", work / "imatrix.dat", "--token-embedding-type", "q8_0"]
        flags += ["--tensor-type", f"blk={kind.lower()}"]
        run(tools / "llama-quantize", *flags, work / "F16.gguf", work / "part.gguf", "Q8_0", 1)
        (work / "part.gguf").rename(path)
    return path


def share_of(path: Path, kind: str) -> float:
    tensors = gguf.GGUFReader(path).tensors
    tested = sum(tensor.n_elements for tensor in tensors if tensor.tensor_type.name == kind)
    return float(tested / sum(tensor.n_elements for tensor in tensors))


def peer_perplexity(tools: Path, path: Path) -> float:
    flags = ["-c", CONTEXT, "-b", CONTEXT, "--chunks", CHUNKS, "-t", 1, "-fa", "off", "--no-warmup"]
    output = run(tools / "llama-perplexity", "-m", path, "-f", TEXT, *flags)
    return float(re.findall(r"Final estimate: PPL = ([\d.]+)", output)[0])


def own_perplexity(synod: Path, work: Path, path: Path) -> float:
    """As llama.cpp scores it: the second half of each chunk."""
    losses = []
    for chunk in np.load(work / "tokens.npy")[: CHUNKS * CONTEXT].reshape(CHUNKS, -1):
        ids, out = work / "ids.txt", work / "logits.npy"
        ids.write_text(" ".join(map(str, chunk)))
        run(synod, "debug", "logits", path, "--tokens", ids, "-o", out, "--device", "cpu", "-t", 1)
        logits, wanted = np.load(out)[CONTEXT // 2 : -1], chunk[CONTEXT // 2 + 1 :]
        logits -= logits.max(axis=1, keepdims=True)
        losses.append(np.log(np.exp(logits).sum(axis=1)) - logits[np.arange(len(wanted)), wanted])
    return float(np.exp(np.mean(losses)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("peer", type=Path, help="llama.cpp's source, with its tools in build/bin")
    parser.add_argument("work", type=Path)
    parser.add_argument("kinds", nargs="+")
    parser.add_argument("--synod", type=Path, default=Path("build/bin/synod"))
    arguments = parser.parse_args()
    work, tools = arguments.work, arguments.peer / "build" / "bin"
    work.mkdir(parents=True, exist_ok=True)
    if not (work / "F16.gguf").exists():
        prepare(arguments.peer, work)
    for kind in arguments.kinds:
        path = quantize(tools, work, kind)
        theirs, ours = peer_perplexity(tools, path), own_perplexity(arguments.synod, work, path)
        cells = kind, f"{share_of(path, kind):.0%}", f"{theirs:.3f}", f"{ours:.3f}"
        print("|", " | ".join(cells), f"| {ours / theirs - 1:+.2%} |", flush=True)


if __name__ == "__main__":
    main()
