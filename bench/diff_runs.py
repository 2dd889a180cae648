"""Runs `diff` as a whole process, and reads files as plainly as it can be done."""

import json
import mmap
import os
import statistics
import subprocess
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

PIECE_BYTES = 8 << 20


def report(name: str, value: float, unit: str, against: str, against_value: float, **peers: float) -> None:
    figure = {"name": name, "value": value, "unit": unit, "against": against, "against_value": against_value}
    print(json.dumps({**figure, "peers": peers}), flush=True)


def seconds(job: Callable[[], object]) -> float:
    start = time.perf_counter()
    job()
    return time.perf_counter() - start


def median_seconds(job: Callable[[], object], runs: int) -> float:
    """After one run that is not counted."""
    return statistics.median([seconds(job) for _ in range(1 + runs)][1:])


def first_line_of_diff(program: str, reference: Path, run: Path) -> str:
    done = subprocess.run([program, "diff", reference, run], stdout=subprocess.PIPE, text=True, check=False)
    if done.returncode not in (0, 1):
        raise subprocess.CalledProcessError(done.returncode, done.args)
    return done.stdout.partition("\n")[0]


def seconds_and_heap(program: str, reference: Path, run: Path, status: int) -> tuple[float, float]:
    """The heap is the most anonymous memory that was seen resident, in MiB."""
    start, heap = time.perf_counter(), 0.0
    with subprocess.Popen([program, "diff", reference, run], stdout=subprocess.DEVNULL) as process:
        while process.poll() is None:
            lines = Path(f"/proc/{process.pid}/status").read_text().splitlines()
            heap = max([heap, *(int(line.split()[1]) / 1024 for line in lines if line.startswith("RssAnon"))])
            time.sleep(0.002)
    if process.returncode != status:
        raise subprocess.CalledProcessError(process.returncode, process.args)
    return time.perf_counter() - start, heap


def read_piece(piece: tuple[Path, int, int]) -> None:
    path, offset, size = piece
    with path.open("rb") as file, mmap.mmap(file.fileno(), size, prot=mmap.PROT_READ, offset=offset) as pages:
        np.frombuffer(pages, np.uint8).max()


def plain_pass(paths: Iterable[Path]) -> None:
    """Maps the files and finds their largest byte, on every core."""
    sizes = {path: path.stat().st_size for path in paths}
    pieces = [
        (path, offset, min(PIECE_BYTES, size - offset))
        for path, size in sizes.items()
        for offset in range(0, size, PIECE_BYTES)
    ]
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        list(pool.map(read_piece, pieces))
