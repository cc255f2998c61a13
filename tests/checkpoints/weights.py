"""Seeded weights that their storage formats hold exactly.

The randomness is a hash of each tensor's name and the arithmetic is exact or correctly rounded,
so the values do not depend on NumPy's version or on the order in which tensors are drawn.
Each grid maps (seed, shape, standard deviation) to an F32 array.
"""

import hashlib
import math

import ml_dtypes
import numpy as np

GROUP = 32
TILE = 128
FP8_MAX = 448


def random_bytes(seed, shape):
    digest = hashlib.shake_128(seed.encode()).digest(math.prod(shape))
    return np.frombuffer(digest, np.uint8).reshape(shape).astype(np.int32)


def bell(seed, shape):
    """Nearly normal values of unit variance, within 3.5 of zero."""
    return (random_bytes(seed, (4, *shape)).sum(axis=0) - 510) / 147.8


def power_of_two_below(value):
    return math.ldexp(0.5, math.frexp(value)[1])


def f32(seed, shape, std):
    return (bell(seed, shape) * std).astype(np.float32)


def f16(seed, shape, std):
    return f32(seed, shape, std).astype(np.float16).astype(np.float32)


def int8(seed, shape, std):
    """Exact in BF16, F16 and Q8_0, transposed too: a group's step is one or two units."""
    rows, columns = shape
    unit = power_of_two_below(std / 19)
    steps = 1 + random_bytes(f"{seed} steps", (rows, columns // GROUP)) % 2
    codes = np.rint(bell(seed, shape) * (std / unit / math.sqrt(2.5))).clip(-63, 63)
    return (codes * steps.repeat(GROUP, axis=1) * unit + 0.0).astype(np.float32)  # no -0.0


def int4(seed, shape, std):
    """Exact in INT4, Q4_0, Q8_0 and F16, but not in BF16. All 16 codes occur."""
    rows, columns = shape
    scales = (random_bytes(f"{seed} scales", (rows, columns // GROUP)) + 128) * (std / 256 / 3.2)
    scales = scales.astype(np.float32).astype(ml_dtypes.bfloat16).astype(np.float32)
    codes = np.rint(bell(seed, shape) * 3.2).clip(-8, 7).astype(np.int8)
    return codes * scales.repeat(GROUP, axis=1)


def fp8(seed, shape, std):
    """Exact in block FP8. As from a quantizer, each tile's largest code is 448."""
    tiles = tuple(math.ceil(size / TILE) for size in shape)
    unit = power_of_two_below(std / 128 / 1024)
    scales = (random_bytes(f"{seed} scales", tiles) + 128) * (std / 128 / 256)
    scales = np.rint(scales / unit) * unit  # few enough bits that a product is exact in F32
    codes = f32(seed, shape, 128).astype(ml_dtypes.float8_e4m3fn).astype(np.float32)
    codes[::TILE, ::TILE] = FP8_MAX
    return (codes * spread_tiles(scales, shape)).astype(np.float32)


def spread_tiles(scales, shape):
    return scales.repeat(TILE, axis=0).repeat(TILE, axis=1)[: shape[0], : shape[1]]


def norm(seed, width, mean):
    """Exact in BF16."""
    return (np.rint((mean + 0.25 * bell(seed, (width,))) * 64) / 64).astype(np.float32)
