"""Timing a callable, on the GPU or the CPU."""

import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from . import _core
from ._borrow import current_stream
from ._borrowed import dtype_name, no_gpu_reason
from ._printed import Printed


@dataclass(frozen=True, repr=False)
class Timing(Printed):
    """The times are those of one call, in seconds. `median_low` and `median_high` bound the median's 95% interval."""

    device: int | Literal["cpu"]
    cache: Literal["cold", "warm"]
    samples: int
    median: float
    median_low: float
    median_high: float
    spread: float
    min: float
    max: float
    stable: bool
    throttled: bool | None
    flops_per_second: float | None
    bytes_per_second: float | None
    roofline_share: float | None
    bound_by: Literal["memory", "compute"] | None
    warnings: tuple[str, ...]


def awaiting_jax(call: Callable[[], object]) -> Callable[[], object]:
    """JAX works on threads and streams of its own, so without a wait only the dispatch would be timed."""
    jax = sys.modules.get("jax")
    if jax is None or not any(isinstance(leaf, jax.Array) for leaf in jax.tree_util.tree_leaves(call())):
        return call
    return lambda: jax.block_until_ready(call())


def awaiting_gpu(call: Callable[[], object]) -> Callable[[], object]:
    """Where the library cannot use the GPU, it would time only the launches of PyTorch and CuPy."""
    torch, cupy = sys.modules.get("torch"), sys.modules.get("cupy")
    if not no_gpu_reason():
        return call
    if torch and torch.cuda.is_initialized():
        return lambda: (call(), torch.cuda.synchronize())
    if cupy and cupy.cuda.is_available():
        return lambda: (call(), cupy.cuda.Device().synchronize())
    return call


def benchmark(
    call: Callable[[], object],
    *,
    flops: float = 0,
    bytes: float = 0,
    dtype: object = "f32",
    cache: Literal["cold", "warm"] | None = None,
    device: int | Literal["cpu"] | None = None,
    uncertainty: float = 0.005,
    max_seconds: float = 1,
) -> Timing:
    """Times what `call` enqueues on the current stream, without the cost of launching it, or else its time on the CPU.

    `flops` and `bytes` are the work of one call, and `dtype` chooses the peak that `flops` is held against.
    """
    if cache not in (None, "cold", "warm"):
        raise ValueError(f"cache is {cache!r}; expected 'cold' or 'warm'")
    if not (device in (None, "cpu") or (isinstance(device, int) and device >= 0)):
        raise ValueError(f"device is {device!r}; expected 'cpu' or the number of a GPU")
    cold = None if cache is None else cache == "cold"
    where = -1 if device == "cpu" else device
    stream = 0 if device == "cpu" else current_stream()
    if device is None:
        call = awaiting_gpu(call)
    work = (flops, bytes, dtype_name(dtype))
    return Timing(**_core.benchmark(awaiting_jax(call), *work, cold, where, uncertainty, max_seconds, stream))
