"""Times explanations, for several faults. Each must get its pattern.

explain.py assert_close      a failing `assert_close` beside PyTorch's: 1 GiB of bf16 on a GPU, or else 64 MiB
explain.py diff COMMAND      `diff` of one tensor of 8 million elements on two cores, beside that of a right run
"""

import argparse
import json
import os
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

COLUMNS = 4096


def filled(values: Any, where: Any, fill: Any) -> Any:
    values = values.clone()
    values[where] = fill
    return values


def noisy(values: Any, size: float = 1) -> Any:
    return values.add(values.new_empty(values.shape).normal_(), alpha=size)


def noisy_head(values: Any) -> Any:
    head = (..., slice(256, 384))
    return filled(values, head, noisy(values[head], 0.3))


# The fault, its pattern, and how it comes from a right run.
FAULTS: list[tuple[str, str, Callable[[Any], Any]]] = [
    ("noise everywhere", "diffuse", noisy),
    ("last 5 rows zero", "unwritten", lambda y: filled(y, slice(-5, None), 0)),
    ("all zero", "unwritten", lambda y: y * 0),
    ("one element", "sparse", lambda y: filled(y, (1000, 77), 50)),
    ("one row NaN", "nonfinite", lambda y: filled(y, 1000, float("nan"))),
    ("all NaN", "nonfinite", lambda y: y * float("nan")),
    ("a factor", "scaled", lambda y: y * 1.25),
    ("one head noisy", "region", noisy_head),
    ("clamped", "clamped", lambda y: y.clamp(-2, 2)),
    ("rows shifted", "shifted", lambda y: y.roll(1, 0)),
    ("transposed", "transposed", lambda y: y.T.reshape(y.shape)),
]


def median_milliseconds(call: Callable[[], object], runs: int) -> float:
    call()
    times = []
    for _ in range(runs):
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return 1e3 * statistics.median(times)


def report(name: str, value: float, against: str, against_value: float) -> None:
    figure = {"name": name, "value": round(value, 2), "unit": "ms"}
    print(json.dumps({**figure, "against": against, "against_value": round(against_value, 2)}), flush=True)


def message_of(assertion: Callable[[Any, Any], object], actual: Any, expected: Any) -> str:
    try:
        assertion(actual, expected)
    except AssertionError as failure:
        return str(failure)
    raise SystemExit("a wrong tensor passed")


def time_assertions() -> None:
    import kernelscope as ks
    import torch

    device, mebibytes = ("cuda", 1024) if torch.cuda.is_available() else ("cpu", 64)
    torch.manual_seed(0)
    exact = torch.randn((mebibytes << 19) // COLUMNS, COLUMNS, device=device)
    expected = exact.bfloat16()
    # As from another kernel: one element in five has rounded the other way.
    right = exact.mul_(torch.randn_like(exact).mul_(2**-9.5).add_(1)).bfloat16()
    del exact
    for fault, pattern, spoil in FAULTS:
        actual = spoil(right)
        ours = partial(message_of, ks.testing.assert_close, actual, expected)
        if f"\n{pattern}:" not in ours():
            raise SystemExit(f"{fault} is not explained as {pattern}:\n{ours()}")
        theirs = median_milliseconds(partial(message_of, torch.testing.assert_close, actual, expected), 3)
        name = f"failing assert_close, {mebibytes} MiB of bf16, {device}, {fault}"
        report(name, median_milliseconds(ours, 7), "torch.testing.assert_close", theirs)


def time_diffs(command: str) -> None:
    import torch
    from safetensors.torch import save_file

    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])
    torch.manual_seed(0)
    reference = torch.randn(2048, COLUMNS)
    with tempfile.TemporaryDirectory() as folder:
        paths = {side: Path(folder, f"{side}.safetensors") for side in ("reference", "right", "wrong")}
        save_file({"x": reference}, paths["reference"])
        save_file({"x": reference.half()}, paths["right"])

        def diff(side: str) -> str:
            arguments = [command, "diff", str(paths["reference"]), str(paths[side])]
            return subprocess.run(arguments, capture_output=True, text=True, check=False).stdout

        for fault, pattern, spoil in FAULTS:
            save_file({"x": spoil(reference).half()}, paths["wrong"])
            if f" {pattern}:" not in diff("wrong"):
                raise SystemExit(f"{fault} is not explained as {pattern}:\n{diff('wrong')}")
            wrong, right = (median_milliseconds(partial(diff, side), 9) for side in ("wrong", "right"))
            report(f"diff of 8 million elements on two cores, {fault}", wrong, "without the fault", right)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    jobs = parser.add_subparsers(dest="job", required=True)
    jobs.add_parser("assert_close")
    jobs.add_parser("diff").add_argument("command")
    options = parser.parse_args()
    if options.job == "diff":
        time_diffs(options.command)
    else:
        time_assertions()


if __name__ == "__main__":
    main()
