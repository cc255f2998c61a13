"""The CPU's speed beside ik_llama.cpp, against its targets: `compare.py --targets`."""

from __future__ import annotations

import argparse
import contextlib
import json
import sys
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from measuring import cache_only, capture, table

SLICES = {"kimi": "Kimi", "minimax": "MiniMax"}
TYPES = ("Q4_K", "IQ4_XS", "IQ3_XXS", "IQ2_XXS")
PEER_FLAGS = ("-rtr 1", "-rtr 1 -thp 1", "-rtr 1 -fa 0", "-rtr 0")
# Decode meets its target at this share of the memory's bandwidth, whatever the peer does.
ENOUGH_BANDWIDTH = 0.9
MOST_DEPTH_COST = 0.7
HEADER = ("Test", "Synod", "Peer", "Ratio", "Target", "Met", "Share of the limit", "Peer's flags")


class Test(NamedTuple):
    prompt: int = 0
    decode: int = 0
    depth: int = 0


@dataclass
class Program:
    """One program with one set of flags, and its best sample of each test."""

    command: list[str]
    flags: Sequence[str] = ()
    is_peer: bool = False
    speeds: dict[Test, float] = field(default_factory=dict)
    work: dict[Test, float] = field(default_factory=dict)  # bytes or multiply-adds a token
    limits: dict[str, float] = field(default_factory=dict)

    def measure(self, tests: Sequence[Test], repetitions: int) -> None:
        """Runs tests that all have one depth."""
        depth, decode = tests[0].depth, max(test.decode for test in tests)
        # A short prompt takes milliseconds, so it gets more samples, after a long one has touched
        # all of the weights.
        prompts = [t.prompt for t in tests if t.prompt for _ in range(4 if t.prompt < 32 else 1)]
        prompts.sort(reverse=True)
        flags = ["-p", ",".join(map(str, prompts or [0])), "-r", str(repetitions)]
        if depth and self.is_peer:
            flags += ["-n", "0", "-gp", f"{depth},{decode}"]
        else:
            flags += ["-n", str(decode), *(["-d", str(depth)] if depth else [])]
        for result in json.loads(capture([*self.command, *self.flags, *flags])[0]):
            self.record(Test(0 if depth else result["n_prompt"], result["n_gen"], depth), result)
        speeds = ", ".join(f"{self.speeds[test]:.1f}" for test in tests)
        name = " ".join([Path(self.command[0]).name, *self.flags])
        print(f"  {name}{f' at {depth}' if depth else ''}: {speeds} tokens/s", file=sys.stderr)

    def record(self, test: Test, result: dict[str, Any]) -> None:
        self.speeds[test] = max(self.speeds.get(test, 0), *result["samples_ts"])
        if not self.is_peer:
            rate = result["multiply_adds_per_second" if test.prompt else "bytes_per_second"]
            self.work[test] = rate / result["avg_ts"]
            for name, limit in result["limits"].items():
                self.limits[name] = max(self.limits.get(name, 0), limit)

    def share(self, test: Test) -> float:
        limit = self.limits["bytes_per_second"]
        if test.prompt:
            limit = max(self.limits[f"{kind}_multiply_adds_per_second"] for kind in ("int8", "f32"))
        return self.work[test] * self.speeds[test] / limit


def fastest(peers: Sequence[Program], test: Test) -> Program:
    return max(peers, key=lambda peer: peer.speeds.get(test, 0))


def take_turns(
    model: Path, tests: Sequence[Test], args: argparse.Namespace
) -> tuple[Program, list[Program]]:
    """After the first round, the peer goes on with those of its flags that won a test."""
    common = ["-m", str(model), "-t", str(args.threads)]
    ours = Program([str(args.synod.resolve()), "bench", "--json", "--device", "cpu", *common])
    peers = [
        Program([str(args.peer.resolve()), "-o", "json", *common], flags, is_peer=True)
        for flags in args.peer_flags or [flags.split() for flags in PEER_FLAGS]
    ]
    for number in range(args.rounds):
        print(f"{model.name}, round {number + 1} of {args.rounds}", file=sys.stderr)
        for depth in sorted({test.depth for test in tests}):
            these = [test for test in tests if test.depth == depth]
            winners = [fastest(peers, test) for test in these]
            everyone = number == 0 or args.keep_all_flags
            for program in [ours, *(peer for peer in peers if everyone or peer in winners)]:
                cache_only(model, {model})
                # The peer reads the whole depth again for each sample.
                program.measure(these, 1 if depth else args.repetitions)
    return ours, peers


def speed_row(
    name: str, test: Test, target: float, ours: Program, peers: Sequence[Program]
) -> list[str]:
    peer = fastest(peers, test)
    ratio = ours.speeds[test] / peer.speeds[test]
    met = ratio >= target or (not test.prompt and ours.share(test) >= ENOUGH_BANDWIDTH)
    return [
        f"{name}, {f'prompt of {test.prompt}' if test.prompt else 'decode'}",
        f"{ours.speeds[test]:.1f}",
        f"{peer.speeds[test]:.1f}",
        f"{ratio:.2f}×",
        f"{target}×",
        "yes" if met else "no",
        f"{ours.share(test):.0%} of {'arithmetic' if test.prompt else 'bandwidth'}",
        f"`{' '.join(peer.flags)}`",
    ]


def depth_row(name: str, test: Test, ours: Program, peers: Sequence[Program]) -> list[str]:
    shallow = test._replace(depth=0)
    peer = fastest(peers, test)
    our_cost = 1000 / ours.speeds[test] - 1000 / ours.speeds[shallow]
    their_cost = 1000 / peer.speeds[test] - 1000 / fastest(peers, shallow).speeds[shallow]
    return [
        f"{name}, ms that a depth of {test.depth:,} adds",
        f"{our_cost:.1f}",
        f"{their_cost:.1f}",
        f"{our_cost / their_cost:.2f}×" if their_cost > 0 else "",
        f"at most {MOST_DEPTH_COST}×",
        "yes" if our_cost <= MOST_DEPTH_COST * their_cost else "no",
        f"{ours.share(test):.0%} of bandwidth",
        f"`{' '.join(peer.flags)}`",
    ]


@contextlib.contextmanager
def slice_of_type(folder: Path, preset: str, expert_type: str) -> Iterator[Path]:
    name = f"{preset}-{expert_type}.gguf"
    if (folder / name).exists():
        yield folder / name
        return
    with tempfile.TemporaryDirectory(dir=folder) as temporary:
        model = Path(temporary) / name
        writer = [sys.executable, str(Path(__file__).with_name("make_slice.py"))]
        capture([*writer, preset, str(model), "--expert-type", expert_type])
        yield model


def rows(presets: Sequence[str], args: argparse.Namespace) -> Iterator[list[str]]:
    decode = Test(decode=args.decode)
    for preset in presets:
        goals = {decode: 1.15} | {Test(prompt): 1.3 for prompt in (4, 8, 170, args.prompt)}
        deep = [decode._replace(depth=args.depth)] if args.depth > 0 else []
        programs = take_turns(args.folder / f"{preset}.gguf", [*goals, *deep], args)
        for test, target in goals.items():
            yield speed_row(SLICES[preset], test, target, *programs)
        yield from (depth_row(SLICES[preset], test, *programs) for test in deep)
    for preset in presets:
        for expert_type in args.types:
            tests = [decode, Test(args.prompt)]
            with slice_of_type(args.folder, preset, expert_type) as model:
                programs = take_turns(model, tests, args)
            for test in tests:
                yield speed_row(f"{SLICES[preset]} in {expert_type}", test, 1.1, *programs)


def compare(args: argparse.Namespace) -> None:
    """Prints each row as soon as it is known, since the whole takes long."""
    presets = [name for name in args.only if name in SLICES]
    if not presets:
        sys.exit(f"With --targets, --only takes {' or '.join(SLICES)}.")
    if missing := [f"{p}.gguf" for p in presets if not (args.folder / f"{p}.gguf").exists()]:
        sys.exit(f"Missing in {args.folder}: {', '.join(missing)}. --help says how to write them.")
    print(f"Tokens a second on {args.threads} threads; the best of {args.rounds} rounds.\n")
    for number, row in enumerate(rows(presets, args)):
        *header, line, _ = table(HEADER, [row])
        print(*(header if number == 0 else []), line, sep="\n", flush=True)
