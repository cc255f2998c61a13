#!/usr/bin/env python3
"""Measure several users' total decode rate against one user's, through `synod serve`.

The two cases take turns. Each user has a random prompt of its own, which is read beforehand, and
samples with its own seed, so users agree on experts only by chance. A rate is all tokens over the
time from the first request to the last response. Unknown flags go to the server.
"""

from __future__ import annotations

import argparse
import contextlib
import http.client
import json
import random
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parent.parent


@contextlib.contextmanager
def running_server(command: Sequence[str]) -> Iterator[int]:
    """Gives its port, once the model has loaded."""
    with tempfile.NamedTemporaryFile() as log:
        process = subprocess.Popen([*command, "--host", "127.0.0.1", "--port", "0"], stderr=log)
        try:
            pattern = re.compile(r"Listening on \S+:(\d+)\n.* is ready after ", re.DOTALL)
            while not (found := pattern.search(text := Path(log.name).read_text())):
                if process.poll() is not None:
                    sys.exit(f"The server stopped:\n{text}")
                time.sleep(0.1)
            yield int(found[1])
        finally:
            process.terminate()
            process.wait()


def call(port: int, path: str, body: dict[str, Any] | None = None) -> Any:
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port)) as connection:
        connection.request("POST" if body else "GET", path, json.dumps(body) if body else None)
        response = connection.getresponse()
        answer = json.load(response)
    if response.status != 200:
        sys.exit(f"{path}: {answer['error']['message']}")
    return answer


def total_rate(port: int, prompts: Sequence[list[int]], tokens: int, seed: int) -> float:
    def reply(user: int) -> int:
        body = {
            "prompt": prompts[user],
            "n_predict": tokens,
            "ignore_eos": True,
            "temperature": 1,
            "seed": seed * len(prompts) + user,
        }
        return int(call(port, "/completion", body)["tokens_predicted"])

    start = time.perf_counter()
    with ThreadPoolExecutor(len(prompts)) as pool:
        return sum(pool.map(reply, range(len(prompts)))) / (time.perf_counter() - start)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("model")
    parser.add_argument("--synod", default=str(ROOT / "build" / "bin" / "synod"))
    parser.add_argument("--users", type=int, default=4)
    parser.add_argument("--prompt-tokens", type=int, default=17)
    parser.add_argument("--tokens", type=int, default=48, help="in each reply")
    parser.add_argument("--rounds", type=int, default=5)
    options, flags = parser.parse_known_args()

    command = [options.synod, "serve", options.model, "--cache-disk", "0", *flags]
    with running_server(command) as port:
        vocabulary = call(port, "/v1/models")["data"][0]["meta"]["n_vocab"]
        ids = random.Random(1)
        prompts = [
            ids.choices(range(vocabulary), k=options.prompt_tokens) for _ in range(options.users)
        ]
        total_rate(port, prompts, options.tokens, 0)  # reads the prompts, and pages weights in
        print(f"| Round | 1 user, tokens/s | {options.users} users, tokens/s | Ratio |")
        print("|---|---|---|---|")
        ratios = []
        for number in range(1, options.rounds + 1):
            one = total_rate(port, prompts[:1], options.tokens, number)
            several = total_rate(port, prompts, options.tokens, number)
            ratios.append(several / one)
            print(f"| {number} | {one:.1f} | {several:.1f} | {ratios[-1]:.2f} |", flush=True)
        print(f"\nMedian ratio: {statistics.median(ratios):.2f}")


if __name__ == "__main__":
    main()
