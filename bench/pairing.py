#!/usr/bin/env python3
"""Measures how the time and memory of `diff` grow with the number of tensors, which are tiny, so that pairing shows.

bench/pairing.py build/bin/kernelscope
"""

from __future__ import annotations

import argparse
import json
import os
import re
import subprocess
import tempfile
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

SITES = ("norm", "query", "key", "value", "context", "output", "gate", "up", "down", "residual")
FOREIGN_SITES = ("ash", "birch", "cedar", "elm", "fir", "hazel", "larch", "maple", "oak", "pine")
SHAPE = (4, 32)

Values = NDArray[np.float32]
Writer = Callable[[Path, Values], None]


def save(path: Path, names: list[str], values: Values, ordered: bool = True) -> None:
    """Writes safetensors directly, since the stock library takes minutes over this many."""
    size = values[0].nbytes
    header: dict[str, object] = {
        name: {"dtype": "F32", "shape": values.shape[1:], "data_offsets": [index * size, (index + 1) * size]}
        for index, name in enumerate(names)
    }
    if ordered:
        header["__metadata__"] = {"kernelscope.order": json.dumps(names)}
    text = json.dumps(header).encode()
    path.write_bytes(len(text).to_bytes(8, "little") + text + values.tobytes())


def own_names(count: int) -> list[str]:
    return [f"layers.{index // len(SITES)}.{SITES[index % len(SITES)]}" for index in range(count)]


def foreign_names(count: int) -> list[str]:
    return [f"{FOREIGN_SITES[index % len(SITES)]}-{index // len(SITES)}" for index in range(count)]


def same_names(path: Path, values: Values) -> None:
    save(path, own_names(len(values)), values)


def renamed(path: Path, values: Values) -> None:
    save(path, foreign_names(len(values)), values)


def renamed_garbage(path: Path, values: Values) -> None:
    """Wrong from the fourth tensor on, so that values and roles are no help."""
    renamed(path, np.concatenate([values[:3], values[:2:-1, ::-1]]))


def shuffled(path: Path, values: Values) -> None:
    numbers = np.random.default_rng(1).permutation(len(values))
    save(path, [f"t{number}" for number in numbers], values, ordered=False)


def two_ranks(path: Path, values: Values) -> None:
    for rank, shard in enumerate(np.split(values, 2, axis=2)):
        (path / f"rank{rank}").mkdir(parents=True)
        same_names(path / f"rank{rank}" / "000000.safetensors", shard)


CASES: dict[str, Writer] = {
    "same names": same_names,
    "renamed": renamed,
    "renamed, garbage": renamed_garbage,
    "renamed, no order": shuffled,
    "two ranks": two_ranks,
}


def measure(program: Path, reference: Path, run: Path) -> tuple[int, float, float]:
    """The pairs compared, the seconds of CPU, and the peak resident MiB."""
    child = subprocess.Popen([program, "diff", reference, run], stdout=subprocess.PIPE, text=True)
    count = re.search(r"(?:OK: |UNDECIDED: |tensor \d+ of )(\d+)", child.stdout.read() if child.stdout else "")
    usage = os.wait4(child.pid, 0)[2]
    if count is None:
        raise SystemExit("diff gave no verdict")
    return int(count[1]), usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("program", type=Path)
    parser.add_argument("--counts", type=int, nargs="+", default=[10_000, 100_000])
    parser.add_argument("--only", choices=CASES)
    args = parser.parse_args()
    # A child's peak starts from its parent's, so the parent is a process that starts while this one is small.
    launcher = ProcessPoolExecutor(1)
    launcher.submit(int).result()
    for count in args.counts:
        rng = np.random.default_rng(0)
        values = rng.standard_normal((count, *SHAPE), np.float32)
        rounded = values.astype(np.float16).astype(np.float32)
        for case in [args.only] if args.only else CASES:
            with tempfile.TemporaryDirectory() as folder:
                reference, run = Path(folder, "reference"), Path(folder, "run")
                same_names(reference, values)
                CASES[case](run, rounded)
                paired, seconds, peak = launcher.submit(measure, args.program, reference, run).result()
            name = f"diff of {count} tensors, {case}, {paired} paired"
            print(json.dumps({"name": f"{name}: CPU time", "value": seconds, "unit": "s"}))
            print(json.dumps({"name": f"{name}: peak memory", "value": peak, "unit": "MiB"}), flush=True)
    launcher.shutdown()


if __name__ == "__main__":
    main()
