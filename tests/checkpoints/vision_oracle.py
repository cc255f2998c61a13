"""What Pillow and transformers make of vision.py's scenes. Needs PyTorch."""

import math
import tempfile
from pathlib import Path

import numpy as np
import torch
import transformers
from PIL import Image

from . import FIXTURES, folders, models, vision
from .vision import FRAMES, PAD, PATCH, PROCESSOR


def patches(frames, limit):
    """Moonshot's preparation. transformers' own resizes with torchvision, which differs."""
    height, width = frames.shape[1:3]
    count = max(1, width // PATCH) * max(1, height // PATCH)
    scale = min(1, math.sqrt(limit / count))
    size = max(1, int(width * scale)), max(1, int(height * scale))
    resized = np.stack([Image.fromarray(frame).resize(size, Image.BICUBIC) for frame in frames])
    right, below = (-side % (2 * PATCH) for side in size)
    padded = np.pad(resized, [(0, 0), (0, below), (0, right), (0, 0)])
    scaled = (padded / 255 - PROCESSOR["image_mean"]) / PROCESSOR["image_std"]
    grid = len(frames), padded.shape[1] // PATCH, padded.shape[2] // PATCH
    cut = scaled.reshape(*grid[:2], PATCH, grid[2], PATCH, 3).transpose(0, 1, 3, 5, 2, 4)
    return torch.tensor(cut.reshape(-1, 3, PATCH, PATCH), dtype=torch.float32), grid


def clips(name):
    for frames in vision.pictures(name):
        limit = PROCESSOR["in_patch_limit" if len(frames) == 1 else "in_patch_limit_each_frame"]
        for first in range(0, len(frames), FRAMES):
            yield patches(frames[first : first + FRAMES], limit)


def load():
    """From the vendor's names and order of rows, which transformers converts by itself."""
    text = folders.floats(models.model("kimi"))
    text.tensors = {f"language_model.{name}": array for name, array in text.tensors.items()}
    twin = vision.with_tower(text, PAD, np.float32)
    twin.config |= vision.transformers_keys() | {"tie_word_embeddings": False}
    with tempfile.TemporaryDirectory() as folder:
        network, report = transformers.Kimi_K25ForConditionalGeneration.from_pretrained(
            twin.write(Path(folder)),
            dtype=torch.float32,
            attn_implementation="eager",
            output_loading_info=True,
        )
    assert not any(report.values()), report
    return network


def logits(network, name):
    pixels, grids = zip(*clips(name), strict=True)
    rows = (height * width // 4 for _, height, width in grids)
    tokens = []
    for token in vision.scene_tokens(name):
        tokens += [token] * (next(rows) if token == PAD else 1)
    with torch.no_grad():
        output = network(
            torch.tensor([tokens]),
            pixel_values=torch.cat(pixels),
            image_grid_thw=torch.tensor(grids),
            use_cache=False,
        )
    return output.logits[0].numpy()


def record():
    network = load()
    results = {name: logits(network, name) for name in vision.SCENES}
    np.savez(FIXTURES / "vision.npz", checksum=vision.checksum(), **results)
