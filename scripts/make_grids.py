"""Writes src/quant/grids.h from the `gguf` package: python scripts/make_grids.py."""

from pathlib import Path

import numpy as np
from gguf import quants

HEAD = """\
// The grids of llama.cpp's i-quants, by Iwan Kawrakow: format data that scripts/make_grids.py takes
// from the `gguf` package (MIT licence). A point's first weight is its lowest byte. The grid of
// IQ1_S and IQ1_M is stored with 1 added.
#pragma once

#include "quant/octet.h"

namespace synod::quant {

// clang-format off
"""


def table(name: str, kind: str, added: int = 0) -> str:
    codec = getattr(quants, kind)
    codec.init_grid()
    points = (codec.grid.reshape(codec.grid_shape) + added).astype(np.uint8)
    size = points.shape[1]
    words = [f"0x{point[::-1].tobytes().hex()}," for point in points]
    step = 5 if size == 8 else 9
    lines = "".join("  " + "".join(words[i : i + step]) + "\n" for i in range(0, len(words), step))
    return f"SYNOD_CODEBOOK uint{8 * size}_t kGrid{name}[{len(words)}] = {{\n{lines}}};\n"


def main() -> None:
    kinds = ["IQ2_XXS", "IQ2_XS", "IQ2_S", "IQ3_XXS", "IQ3_S"]
    tables = [table("IQ1", "IQ1_S", 1), *(table(kind, kind) for kind in kinds)]
    text = HEAD + "\n".join(tables) + "// clang-format on\n\n}  // namespace synod::quant\n"
    (Path(__file__).parent.parent / "src/quant/grids.h").write_text(text)


if __name__ == "__main__":
    main()
