#!/usr/bin/env python3
"""Measure Synod on an NVIDIA card beside llama.cpp and ik_llama.cpp, and print a Markdown table.

Each slice runs with its experts in RAM and with everything on the card. A peer runs once with
chunks of 4,096 tokens, and with experts in RAM once more with chunks of 16,384 for the long tests.
Synod may then use as much of the card as the more frugal peer did for the same tests; it also runs
with no expert cache, since a slice's cache holds a larger share of the experts than a real model's.
Every figure is the best sample.
"""

from __future__ import annotations

import argparse
import json
import re
import shlex
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

MIB = 1 << 20
# A peer may log between its results, or fail after some.
RESULT = re.compile(r"^  \{$.*?^  \}", re.MULTILINE | re.DOTALL)
Result = dict[str, Any]


@dataclass(frozen=True)
class Group:
    """Tests that one process runs."""

    in_ram: bool
    chunk: int
    prompts: str
    depth: int = 0

    @property
    def name(self) -> str:
        return "experts in RAM" if self.in_ram else "all on the card"


GROUPS = {
    "card": Group(False, 4096, "512,4096"),
    "ram": Group(True, 4096, "512,4096"),
    "long": Group(True, 16384, "32768", depth=65536),
}


@dataclass
class Run:
    results: dict[str, Result]  # by the test's name
    vram: int

    def speed(self, test: str) -> float:
        return float(max(self.results[test]["samples_ts"])) if test in self.results else 0


def name_of(result: Result) -> str:
    if result["n_gen"] == 0:
        return f"prompt of {result['n_prompt']:,}"
    # ik_llama.cpp gives a depth as a prompt.
    depth = result["n_prompt"] or result.get("n_depth", 0)
    return f"decode at a depth of {depth:,}" if depth else "decode"


def measure(*commands: list[str]) -> Run:
    """What they print, and the most of the card that they take."""
    query = ["nvidia-smi", "-i", "0", "--query-gpu=memory.used", "--format=csv,noheader,nounits"]
    results: list[Result] = []
    with tempfile.TemporaryFile("w+") as usage:
        with subprocess.Popen([*query, "-lms", "250"], stdout=usage) as watcher:
            for command in commands:
                start = time.monotonic()
                done = subprocess.run(command, capture_output=True, text=True, check=False)
                print(f"{time.monotonic() - start:5.1f} s: {shlex.join(command)}", file=sys.stderr)
                if done.returncode != 0:
                    print(f"status {done.returncode}: {done.stderr[-600:]}", file=sys.stderr)
                results += map(json.loads, RESULT.findall(done.stdout))
            watcher.terminate()
        usage.seek(0)
        peak = max(map(int, usage.read().split()), default=0)
    run = Run({name_of(result): result for result in results}, peak * MIB)
    speeds = "; ".join(f"{test} {run.speed(test):.1f}" for test in run.results)
    print(f"         {speeds}; {peak} MiB", file=sys.stderr, flush=True)
    return run


def shared_flags(model: Path, group: Group, args: argparse.Namespace) -> list[str]:
    repetitions = 1 if group.depth else args.repetitions
    return ["-m", str(model), "-t", str(args.threads), "-r", str(repetitions)]


def with_depth(command: list[str], group: Group, decode: str) -> list[list[str]]:
    """llama-bench's flags run every test at every depth, so a deep one needs its own process."""
    if not group.depth:
        return [[*command, "-p", group.prompts, "-n", decode]]
    deep = ["-p", "0", "-n", decode, "-d", str(group.depth)]
    return [[*command, "-p", group.prompts, "-n", "0"], [*command, *deep]]


def run_peer(peer: str, model: Path, group: Group, args: argparse.Namespace) -> Run:
    chunk = str(group.chunk)
    command = [*shlex.split(getattr(args, peer)), *shared_flags(model, group, args), "-o", "json"]
    command += ["-ngl", "99", "-fa", "1", "-b", chunk, "-ub", chunk]
    command += ["--n-cpu-moe", "99", "-mmp", "0"] if group.in_ram else []
    if peer == "ik" and group.depth:
        deep = ["-gp", f"{group.depth},{args.decode}"]
        return measure([*command, "-p", group.prompts, "-n", "0", *deep])
    return measure(*with_depth(command, group, args.decode))


def run_synod(model: Path, group: Group, args: argparse.Namespace, flags: list[str]) -> Run:
    command = [str(args.synod), "bench", *shared_flags(model, group, args), "--json"]
    return measure(*with_depth([*command, "--device", "cuda0", *flags], group, args.decode))


def compare(model: Path, group: Group, args: argparse.Namespace) -> Iterator[list[str]]:
    peers = [run_peer(peer, model, group, args) for peer in ("llama", "ik")]
    vram = min((peer.vram for peer in peers if peer.results), default=0)
    if vram == 0:
        return
    ours = run_synod(model, group, args, ["--vram", f"{vram // MIB}M"] if group.in_ram else [])
    uncached = Run({}, 0)
    if group.in_ram and not group.depth:
        uncached = run_synod(model, group, args, ["--vram", f"{vram // MIB}M", "--cpu-moe"])
    for test, result in ours.results.items():
        best = max(peer.speed(test) for peer in peers)
        ratios = [run.speed(test) / best if best else 0 for run in (ours, uncached)]
        yield [
            f"{model.stem}, {group.name}: {test}",
            *(f"{run.speed(test):,.0f}" if run.speed(test) else "" for run in (ours, *peers)),
            *(f"{ratio:.2f}×" if ratio else "" for ratio in ratios),
            f"{result['experts']['hit_rate']:.0%}" if group.in_ram and "experts" in result else "",
            " / ".join(f"{run.vram / 1e9:.1f}" for run in (ours, *peers)),
        ]


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    built = Path(__file__).resolve().parent.parent / "build" / "bin" / "synod"
    parser.add_argument("llama", metavar="LLAMA_BENCH", help="llama.cpp's, with any further flags")
    parser.add_argument("ik", metavar="IK_BENCH", help="ik_llama.cpp's, likewise")
    parser.add_argument("models", type=Path, nargs="+", metavar="SLICE")
    parser.add_argument("--synod", type=Path, default=built)
    parser.add_argument("--only", choices=GROUPS, nargs="+", default=list(GROUPS))
    parser.add_argument("-t", "--threads", type=int, required=True)
    parser.add_argument("-n", "--decode", default="64")
    parser.add_argument("-r", "--repetitions", type=int, default=3)
    return parser.parse_args()


def main() -> None:
    args = parse_arguments()
    header = ["Tokens/s", "Synod", "llama.cpp", "ik_llama.cpp", "Ratio", "With no cache"]
    header += ["Hit rate", "GB of the card"]
    for row in (header, ["---"] * len(header)):
        print(f"| {' | '.join(row)} |")
    for name in args.only:
        for model in args.models:
            for row in compare(model, GROUPS[name], args):
                print(f"| {' | '.join(row)} |", flush=True)


if __name__ == "__main__":
    main()
