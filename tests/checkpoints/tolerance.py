"""How close logits must be to transformers'. docs/testing.md gives the reasons."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Errors:
    """Statistics of the positions' relative L2 errors."""

    median: float
    ninetieth: float
    worst: float

    def within(self, limit):
        return (
            self.median <= limit.median
            and self.ninetieth <= limit.ninetieth
            and self.worst <= limit.worst
        )


EXACT = Errors(median=1e-4, ninetieth=1e-4, worst=1e-4)
# Rounding may swap near-tied experts, which moves a position by a tenth or two. A row of zeros,
# or another position's, is off by 1 or more.
FAST = Errors(median=0.02, ninetieth=0.04, worst=0.5)


def errors(logits, expected):
    assert logits.shape == expected.shape
    assert np.isfinite(logits).all()
    each = np.linalg.norm(logits - expected, axis=1) / np.linalg.norm(expected, axis=1)
    return Errors(*np.percentile(each, [50, 90, 100]).tolist())
