"""Writes fixtures/NAME.bin: two rows of 512 random weights as stored, then their values in F32.

    python tests/quant/make_fixtures.py path/to/ik_llama.cpp/libggml.so

The values of llama.cpp's types come from the `gguf` package, and those of ik_llama.cpp's from its
library (commit 8337e4cd).
"""

import ctypes
import sys
from pathlib import Path

import gguf
import numpy as np

ROWS, COLS = 2, 512
GGUF_TYPES = [2, 3, 6, 7, 8, 10, 11, 12, 13, 14, 16, 17, 18, 19, 20, 21, 22, 23, 29, 39, 40]
IK_TYPES = [137, 138, 139, 140, 141, 144, 145, 146, *range(152, 159)]
# Where its row decoder and its products disagree, the products count. They take these activations.
BY_PRODUCT = {"iq6_k": ("q8_K", 15), "iq2_kt": ("q8_2_x4", 99), "iq3_kt": ("q8_2_x4", 99)}


def pointer(array):
    return ctypes.c_void_p(array.ctypes.data)


def by_product(library, number, name, row):
    """Multiplies the row by each unit vector, times 127 so that rounding leaves it alone."""
    form, form_number = BY_PRODUCT[name]
    long = ctypes.c_long
    values, rounded = np.zeros(COLS, np.float32), np.zeros(2 * COLS, np.uint8)
    for col, unit in enumerate(np.eye(COLS, dtype=np.float32) * 127):
        getattr(library, f"quantize_row_{form}")(pointer(unit), pointer(rounded), long(COLS))
        sizes = long(1), long(1), long(COLS)
        left = number, pointer(row), long(row.size)
        right = form_number, pointer(rounded), long(rounded.size)
        assert library.iqk_mul_mat(*sizes, *left, *right, pointer(values[col:]), long(1), 0, 1) & 1
    return values / 127


def sample(random, size, decode):
    """Random bytes whose values are like a model's."""
    while True:
        stored = random.integers(0, 256, size, np.uint8)
        if 0.04 < np.abs(decode(stored)).max() < 0.3:
            return stored


def gguf_fixture(random, number):
    kind = gguf.GGMLQuantizationType(number)
    weights, size = gguf.GGML_QUANT_SIZES[kind]
    count = ROWS * COLS // weights
    blocks = [sample(random, size, lambda b: gguf.dequantize(b, kind)) for _ in range(count)]
    if kind.name == "MXFP4":
        blocks[0][0], blocks[1][0], blocks[2][0] = 0, 1, 2  # the smallest exponents
    if kind.name == "NVFP4":
        blocks[0][:4] = 0, 0x7F, 0x7E, 0xFF
    stored = np.concatenate(blocks)
    return kind.name, stored, gguf.dequantize(stored, kind)


def ik_fixture(random, number, library):
    name = library.ggml_type_name(number).decode()

    def decode(row):
        values = np.zeros(COLS, np.float32)
        dequantize = getattr(library, f"dequantize_row_{name}")
        dequantize(pointer(row), pointer(values), ctypes.c_long(COLS))
        return values

    size = library.ggml_row_size(number, ctypes.c_long(COLS))
    rows = [sample(random, size, decode) for _ in range(ROWS)]
    values = [
        by_product(library, number, name, r) if name in BY_PRODUCT else decode(r) for r in rows
    ]
    return name.upper(), np.concatenate(rows), np.concatenate(values)


def main():
    class Start(ctypes.Structure):
        _fields_ = (("size", ctypes.c_size_t), ("at", ctypes.c_void_p), ("flag", ctypes.c_bool))

    library = ctypes.CDLL(sys.argv[1])
    library.ggml_init(Start(1024, None, False))  # fills its table of F16 numbers
    library.ggml_type_name.restype = ctypes.c_char_p
    for number in GGUF_TYPES + IK_TYPES:
        random = np.random.default_rng(number)
        with np.errstate(all="ignore"):
            name, stored, values = (
                ik_fixture(random, number, library)
                if number in IK_TYPES
                else gguf_fixture(random, number)
            )
        path = Path(__file__).parent / "fixtures" / f"{name}.bin"
        path.write_bytes(stored.tobytes() + values.astype(np.float32).tobytes())


if __name__ == "__main__":
    main()
