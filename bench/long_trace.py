"""Times `diff` on a usual trace and on one ten times as long, both in the page cache, and watches its heap.

It needs 17 GiB of disk under TMPDIR, and as much free memory for the figures to be those of one medium.
"""

import argparse
import json
import os
import statistics
import tempfile
from pathlib import Path

import ml_dtypes
import numpy as np
from diff_runs import seconds_and_heap

SHAPE = [1024, 4096]
PAIRS_IN_1_5_GIB = 64


def write_trace(path: Path, dtype: str, values: bytes, count: int) -> None:
    names = [f"layers.{index}.output" for index in range(count)]
    header: dict[str, object] = {"__metadata__": {"kernelscope.order": json.dumps(names)}}
    for index, name in enumerate(names):
        header[name] = {
            "dtype": dtype,
            "shape": SHAPE,
            "data_offsets": [index * len(values), (index + 1) * len(values)],
        }
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    with path.open("wb") as file:
        file.write(len(text).to_bytes(8, "little") + text)
        for _ in names:
            file.write(values)
        # Pages that were read map more slowly than pages just written, and a long file may not stay cached while it is
        # written. So both lengths are read back from the disk, by a first run that is not counted.
        file.flush()
        os.fsync(file.fileno())
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program")
    args = parser.parse_args()
    values = np.random.default_rng(0).normal(size=SHAPE).astype(np.float32)
    results = []
    for count in (PAIRS_IN_1_5_GIB, 10 * PAIRS_IN_1_5_GIB):
        with tempfile.TemporaryDirectory() as folder:
            reference, run = Path(folder, "reference.safetensors"), Path(folder, "run.safetensors")
            write_trace(reference, "F32", values.tobytes(), count)
            write_trace(run, "BF16", values.astype(ml_dtypes.bfloat16).tobytes(), count)
            runs = [seconds_and_heap(args.program, reference, run, status=0) for _ in range(6)][1:]
        results.append([statistics.median(column) for column in zip(*runs, strict=True)])
    for (name, unit), usual, long in zip((("time", "s"), ("heap", "MiB")), *results, strict=True):
        figure = {"name": f"diff of 15 GiB, {name}", "value": long, "unit": unit}
        print(json.dumps({**figure, "against": "1.5 GiB", "against_value": usual}))


if __name__ == "__main__":
    main()
