"""The time that a default `check_kernel` of a row-wise kernel takes, as JSON lines."""

import json
import time
from functools import partial

import kernelscope as ks
import torch
import torch.nn.functional as F

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
SIZES = [(32, 256), (4096, 4096)] if DEVICE == "cuda" else [(32, 256)]


def rms_norm(x: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
    return x * (x.square().mean(-1, keepdim=True) + 1e-6).rsqrt() * weight


def fused(x: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
    return F.rms_norm(x, weight.shape, weight, 1e-6)


def inputs(rows: int, width: int) -> tuple[torch.Tensor, ...]:
    randn = partial(torch.randn, device=DEVICE, dtype=torch.bfloat16)
    return randn(rows, width), randn(width)


def main() -> None:
    fused(*inputs(8, 8))  # Starts the device.
    for rows, width in SIZES:
        start = time.perf_counter()
        found = ks.testing.check_kernel(fused, rms_norm, inputs, {"rows": rows, "width": width})
        passed = sum(each.outcome == "passed" for each in found.cases)
        name = f"check_kernel, RMS norm of {rows} x {width} bf16 on {DEVICE}, {passed} cases"
        print(json.dumps({"name": name, "value": time.perf_counter() - start, "unit": "s"}))


if __name__ == "__main__":
    main()
