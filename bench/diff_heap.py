"""Watches the heap of `diff` on 30 GB of tensors with many faults.

Most files are links to a few, so it needs under 1 GB of disk, and says nothing of the time.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
from diff_runs import report, seconds_and_heap
from numpy.typing import NDArray

SHAPE = (2048, 8192)
LAYERS = 25
LIMIT_MIB = 500e6 / 2**20


def faulty_versions(right: NDArray[np.float32]) -> list[NDArray[np.float32]]:
    zero_rows, strays = right.copy(), right.copy()
    zero_rows[-64:] = 0
    strays.reshape(-1)[::29] += 50
    return [strays, zero_rows, right * 1.25, np.roll(right, 1, axis=0), right + right[::-1], right.T.reshape(SHAPE)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program")
    args = parser.parse_args()
    values = np.random.default_rng(0).standard_normal(SHAPE, np.float32)
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        np.save(folder / "exact.npy", values)
        np.save(folder / "right.npy", values.astype(np.float16))
        sites = []
        for number, wrong in enumerate(faulty_versions(values)):
            np.save(folder / f"{number}.npy", wrong.astype(np.float16))
            sites += ["right.npy", f"{number}.npy"]
        for side, files in (("reference", ["exact.npy"] * len(sites)), ("run", sites)):
            (folder / side).mkdir()
            for layer in range(LAYERS):
                for site, file in enumerate(files):
                    (folder / side / f"layers.{layer}.site{site}.npy").hardlink_to(folder / file)
        gigabytes = sum(file.stat().st_size for file in folder.glob("*/*")) / 1e9
        heap = seconds_and_heap(args.program, folder / "reference", folder / "run", status=1)[1]
    report(f"diff of {gigabytes:.0f} GB with faults, heap", heap, "MiB", "limit", LIMIT_MIB)


if __name__ == "__main__":
    main()
