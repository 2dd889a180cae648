"""Holds `benchmark` against CUPTI's kernel durations, with Triton's `do_bench` beside it.

Needs a GPU, nvcc, PyTorch and Triton. Prints a line of JSON for each figure, and exits with 1 if `benchmark` is
further than 3% and 0.5 us from CUPTI.

CUPTI is read twice. `against_value` is from a second run of `benchmark`, so the caches are in the same state.
`cupti_alone` owes nothing to kernelscope: each kernel runs alone, after a sum in PyTorch if the L2 is to be cold.
"""

import argparse
import ctypes
import functools
import json
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
import triton

HERE = Path(__file__).resolve().parent
Call = Callable[[], object]


def load_kernels(build: Path) -> ctypes.CDLL:
    with tempfile.TemporaryDirectory() as folder:
        library = Path(folder) / "kernels.so"
        command = ["nvcc", "-std=c++17", "-arch=native", "-shared", "-Xcompiler=-fPIC", f"-I{HERE.parent}/include"]
        linking = [f"-L{build}/lib", "-lkernelscope", f"-Xlinker=-rpath={build}/lib"]
        subprocess.run([*command, HERE / "timing_accuracy.cu", "-o", library, *linking], check=True)
        kernels = ctypes.CDLL(str(library))
    kernels.launch.argtypes = [ctypes.c_int, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_longlong]
    kernels.benchmark_json.restype = ctypes.c_char_p
    kernels.stream_scope_seconds.restype = ctypes.c_double
    return kernels


def make_cases(kernels: ctypes.CDLL) -> dict[str, Call]:
    """Sized for about 2 us, 50 us and 1 ms on an H100."""
    source = torch.rand(512 << 20, device="cuda")
    target = torch.empty_like(source)

    def launch(chain: bool, count: int) -> Call:
        return lambda: kernels.launch(chain, source.data_ptr(), target.data_ptr(), count)

    cases = {f"scale {mebibytes} MiB": launch(False, mebibytes << 16) for mebibytes in (4, 100, 2048)}
    cases |= {f"chain of {steps}": launch(True, steps) for steps in (500, 22_000, 450_000)}
    for size in (128, 2560):
        a, b, product = torch.randn(3, size, size, device="cuda", dtype=torch.bfloat16)
        cases[f"bf16 matmul {size}"] = functools.partial(torch.mm, a, b, out=product)
    return cases


def kernel_durations(job: Call) -> list[tuple[str, float]]:
    """The name and the microseconds of each kernel that the job runs, in order, from CUPTI."""
    with torch.autograd.profiler.profile(use_device="cuda", use_cpu=False, use_kineto=True) as profile:
        job()
    events = [event for event in profile.kineto_results.events() if event.device_type().name == "CUDA"]
    return [(event.name(), event.duration_ns() / 1e3) for event in sorted(events, key=lambda event: event.start_ns())]


def cupti_median(job: Call, kernel: str) -> float:
    """Over the last launches of the kernel, which are past any warm-up."""
    durations = [microseconds for name, microseconds in kernel_durations(job) if name == kernel]
    return round(statistics.median(durations[-40:]), 3)


def run_alone(call: Call, other_data: torch.Tensor | None) -> None:
    for _ in range(60):
        if other_data is not None:
            other_data.sum()
        call()
        torch.cuda.synchronize()


def report(name: str, microseconds: float, **more: object) -> None:
    print(json.dumps({"name": name, "value": round(microseconds, 3), "unit": "us", **more}), flush=True)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, default=HERE.parent / "build", help="the CMake build")
    kernels = load_kernels(parser.parse_args().build.resolve())
    cases = make_cases(kernels)
    other_data = torch.zeros(torch.cuda.get_device_properties(0).L2_cache_size, device="cuda")

    def benchmark(call: Call, cold: bool) -> Any:
        return json.loads(kernels.benchmark_json(ctypes.CFUNCTYPE(None)(call), cold))

    # CUPTI comes last: once attached, it slows every launch.
    ours = {(name, cold): benchmark(call, cold) for name, call in cases.items() for cold in (True, False)}
    theirs = {name: 1e3 * triton.testing.do_bench(call, return_mode="median") for name, call in cases.items()}
    report("profile scope on a stream, host time", 1e6 * kernels.stream_scope_seconds())

    misses = 0
    for (name, cold), timing in ours.items():
        call = cases[name]
        kernel = kernel_durations(call)[-1][0]
        truth = cupti_median(functools.partial(benchmark, call, cold), kernel)
        alone = cupti_median(functools.partial(run_alone, call, other_data if cold else None), kernel)
        measured = 1e6 * timing["median"]
        misses += abs(measured - truth) > max(0.03 * truth, 0.5)
        label = f"{name}, {timing['cache']}"
        report(f"benchmark, {label}", measured, against="CUPTI", against_value=truth, cupti_alone=alone)
        if cold:
            report(f"do_bench, {label}", theirs[name], against="CUPTI", against_value=truth)
    return 1 if misses else 0


if __name__ == "__main__":
    sys.exit(main())
