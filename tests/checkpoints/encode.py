"""Values to stored bytes. Nothing is rounded: values that a format cannot hold are an error."""

import ml_dtypes
import numpy as np

from .weights import FP8_MAX, GROUP, TILE, spread_tiles

BF16 = ml_dtypes.bfloat16


def exactly(values, dtype):
    stored = values.astype(dtype)
    assert np.array_equal(stored.astype(values.dtype), values), f"{dtype} would round"
    return stored


def factor_groups(values, lowest, highest):
    """Integer codes [..., groups, 32] and positive scales [..., groups, 1]."""
    unit = 2.0**-24  # the smallest F16
    integers = exactly(values / unit, np.int32).reshape(*values.shape[:-1], -1, GROUP)
    steps = np.gcd.reduce(integers, axis=-1, keepdims=True)
    codes = integers // np.maximum(steps, 1)
    assert lowest <= codes.min() <= codes.max() <= highest
    return codes, steps * unit


def int4(values):
    """compressed-tensors' pieces, by suffix."""
    codes, scales = factor_groups(values, -8, 7)
    nibbles = (codes + 8).astype(np.uint32).reshape(len(values), -1, 8)
    words = np.bitwise_or.reduce(nibbles << np.arange(0, 32, 4, dtype=np.uint32), axis=-1)
    return {
        "_packed": words.view(np.int32),
        "_scale": exactly(scales[..., 0].astype(np.float32), BF16),
        "_shape": np.array(values.shape, np.int32),
    }


def fp8(values):
    """Block FP8's pieces, by suffix."""
    peaks = np.abs(values)
    for axis, size in enumerate(values.shape):
        peaks = np.maximum.reduceat(peaks, np.arange(0, size, TILE), axis=axis)
    scales = peaks / np.float32(FP8_MAX)
    codes = exactly(values / spread_tiles(scales, values.shape), ml_dtypes.float8_e4m3fn)
    return {"": codes, "_scale_inv": scales}


def blocks(scales, payload):
    halves = exactly(scales, np.float16).view(np.uint8)
    joined = np.concatenate([halves, payload.astype(np.uint8)], axis=-1)
    return joined.reshape(*joined.shape[:-2], -1)


def q4_0(values):
    """Real files have scales of both signs, so every block that can takes a negative one."""
    codes, scales = factor_groups(values, -8, 7)
    signs = np.where(codes.min(axis=-1, keepdims=True) > -8, -1, 1)
    nibbles = codes * signs + 8
    return blocks(scales * signs, nibbles[..., :16] | nibbles[..., 16:] << 4)


def q8_0(values):
    codes, scales = factor_groups(values, -127, 127)
    return blocks(scales, codes)
