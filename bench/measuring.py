"""What the comparisons share: running a program, preparing the page cache, and printing tables."""

from __future__ import annotations

import itertools
import os
import shlex
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path


def capture(command: list[str]) -> tuple[str, int]:
    """The command's output, and its peak resident bytes, which count mapped files."""
    with tempfile.TemporaryFile() as out, tempfile.TemporaryFile() as log:
        with subprocess.Popen(command, stdout=out, stderr=log) as process:
            _, status, usage = os.wait4(process.pid, 0)
            process.returncode = os.waitstatus_to_exitcode(status)
        out.seek(0)
        log.seek(0)
        if process.returncode != 0:
            tail = log.read().decode(errors="replace")[-2000:]
            sys.exit(f"{shlex.join(command)} ended with status {process.returncode}:\n{tail}")
        return out.read().decode(), usage.ru_maxrss * 1024


def weight_files(model: Path) -> list[Path]:
    return sorted(model.glob("*.safetensors")) if model.is_dir() else [model]


def size_of(model: Path) -> int:
    return sum(file.stat().st_size for file in weight_files(model))


def cache_only(model: Path, others: set[Path]) -> None:
    """Reads `model` into the page cache, after dropping the others if memory is short for all."""
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    if sum(map(size_of, others | {model})) > 0.75 * memory:
        for file in itertools.chain.from_iterable(map(weight_files, others - {model})):
            with file.open("rb") as data:
                os.posix_fadvise(data.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    buffer = bytearray(1 << 20)
    for file in weight_files(model):
        with file.open("rb", buffering=0) as data:
            while data.readinto(buffer):
                pass


def table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> Iterator[str]:
    if rows:
        yield from (f"| {' | '.join(row)} |" for row in [header, ["---"] * len(header), *rows])
        yield ""
