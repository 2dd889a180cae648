"""Times `assert_close` against PyTorch's on two close bf16 tensors: 1 GiB each on a GPU, or else 64 MiB on the CPU."""

import functools
import json
import statistics
import time
from collections.abc import Callable

import kernelscope as ks
import torch

MIB = 1 << 20
ON_GPU = torch.cuda.is_available()


def median_milliseconds(call: Callable[[], object], runs: int) -> float:
    """Both assertions wait for their own result."""
    times = []
    for _ in range(runs + 2):
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return 1e3 * statistics.median(times[2:])


def extra_mebibytes(call: Callable[[], object]) -> float:
    """By the driver's count, which covers both allocators. Each keeps what it took, so the rest is also the peak."""
    torch.cuda.empty_cache()
    before = torch.cuda.mem_get_info()[0]
    call()
    return float(before - torch.cuda.mem_get_info()[0]) / MIB


def report(name: str, unit: str, ours: float, theirs: float) -> None:
    against = {"against": "torch.testing.assert_close", "against_value": round(theirs, 4)}
    print(json.dumps({"name": name, "value": round(ours, 4), "unit": unit, **against}), flush=True)


def main() -> None:
    device, size = ("cuda", 1024) if ON_GPU else ("cpu", 64)
    exact = torch.randn(size * MIB // 2 // 4096, 4096, device=device)
    expected = exact.bfloat16()
    # As from another kernel: one element in five has rounded the other way.
    actual = exact.mul_(torch.randn_like(exact).mul_(2**-9.5).add_(1)).bfloat16()
    del exact
    label = f"assert_close, {size} MiB of bf16, {device}"
    ours = functools.partial(ks.testing.assert_close, actual, expected)
    theirs = functools.partial(torch.testing.assert_close, actual, expected)
    runs = 30 if ON_GPU else 5

    if ON_GPU:
        report(f"{label}, extra memory of the first call", "MiB", extra_mebibytes(ours), extra_mebibytes(theirs))
    baseline = median_milliseconds(theirs, runs)
    report(f"{label}, default verdict", "ms", median_milliseconds(ours, runs), baseline)
    explicit = functools.partial(ours, rtol=1.6e-2, atol=1e-5)
    report(f"{label}, PyTorch's tolerances", "ms", median_milliseconds(explicit, runs), baseline)

    small = actual[:4], expected[:4]
    times = (median_milliseconds(functools.partial(call.func, *small), 200) for call in (ours, theirs))
    report(f"assert_close, 32 KiB of bf16, {device}", "ms", *times)


if __name__ == "__main__":
    main()
