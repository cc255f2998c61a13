"""Pictures for tests, and what Pillow makes of them under Moonshot's rules."""

import base64
import io
import math
import subprocess

import numpy as np
from PIL import Image, ImageOps

from checkpoints import vision

PATCH, SIDE = 14, 28


def noise(width, height, channels=3, seed=0):
    return np.random.default_rng(seed).integers(0, 256, (height, width, channels), np.uint8)


def saved(image, kind="PNG", **options):
    file = io.BytesIO()
    (Image.fromarray(image) if isinstance(image, np.ndarray) else image).save(file, kind, **options)
    return file.getvalue()


def data_url(data, kind="image/png"):
    return f"data:{kind};base64,{base64.b64encode(data).decode()}"


def ffmpeg(*arguments, stdin=b""):
    command = ["ffmpeg", "-v", "error", "-y", *map(str, arguments)]
    return subprocess.run(command, input=stdin, stdout=subprocess.PIPE, check=True).stdout


def write_video(path, frames, rate, *options):
    height, width, _ = frames[0].shape
    source = ["-f", "rawvideo", "-pix_fmt", "rgb24", "-s", f"{width}x{height}", "-r", rate]
    ffmpeg(*source, "-i", "-", *options, path, stdin=np.stack(frames).tobytes())
    return path


def write_model(folder, **limits):
    model = vision.folder()
    model.processor["media_proc_cfg"] |= limits
    return model.write(folder)


def opened(data):
    """Upright, and over white."""
    image = ImageOps.exif_transpose(Image.open(io.BytesIO(data))).convert("RGBA")
    paper = Image.new("RGB", image.size, "white")
    paper.paste(image, mask=image)
    return paper


def fitted(image, patches=16384, longest=7168):
    width, height = image.size
    count = max(1, width // PATCH) * max(1, height // PATCH)
    scale = min(1, math.sqrt(patches / count), longest / width, longest / height)
    size = [min(longest, max(1, int(side * scale))) for side in image.size]
    pixels = np.asarray(image.resize(size, Image.Resampling.BICUBIC))
    return np.pad(pixels, [(0, -size[1] % SIDE), (0, -size[0] % SIDE), (0, 0)])
