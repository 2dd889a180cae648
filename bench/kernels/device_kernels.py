"""Classic faults as real Triton and CUDA kernels, each beside its right twin. They need DEVICE=cuda, CuPy and JAX."""

import functools
import importlib
import os
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
import triton_sources
from corpus import Case, Sizes, randn, rows
from torch import Tensor

# JAX would take three quarters of the device's memory.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")

# So many f32 values are the unit of PyTorch's allocator, so a block that overruns does not fault the device.
BLOCK = 128
THREADS = 256
WIDEST_WORKSPACE = 1 << 16
EPSILON = 1e-5
triton_kernels: Any = triton_sources


def blocks_for(count: int, block: int) -> int:
    return -(-count // block)


def require_contiguous(out: Tensor) -> None:
    if not out.is_contiguous():
        raise ValueError("out must be contiguous")


def triton_add_into(a: Tensor, b: Tensor, out: Tensor, masks_store: bool) -> Tensor:
    require_contiguous(out)
    grid = (blocks_for(out.numel(), BLOCK),)
    triton_kernels.add[grid](a.contiguous(), b.contiguous(), out, out.numel(), BLOCK, masks_store)
    return out


def triton_row_sums(x: Tensor, masks_load: bool) -> Tensor:
    out = x.new_empty(len(x))
    triton_kernels.row_sums[(len(x),)](x.contiguous(), out, x.shape[1], BLOCK, masks_load)
    return out


def triton_softmax(x: Tensor, pads_with_zero: bool) -> Tensor:
    out = x.new_empty(x.shape)
    block = max(512, 1 << (x.shape[1] - 1).bit_length())
    triton_kernels.softmax[(len(x),)](x.contiguous(), out, x.shape[1], block, pads_with_zero)
    return out


def triton_relu(x: Tensor, keeps_nan: bool) -> Tensor:
    out = x.new_empty(x.shape)
    triton_kernels.relu[(blocks_for(x.numel(), BLOCK),)](x.contiguous(), out, x.numel(), BLOCK, keeps_nan)
    return out


def triton_negate(x: Tensor, wide: bool) -> Tensor:
    out = x.new_empty(x.shape)
    triton_kernels.negate[(len(x),)](x, out, x.shape[1], *x.stride(), BLOCK, wide)
    return out


def triton_column_sums(x: Tensor, zeroes: bool) -> Tensor:
    out = x.new_zeros(x.shape[1]) if zeroes else x.new_empty(x.shape[1])
    triton_kernels.add_rows_atomically[len(x), blocks_for(x.shape[1], BLOCK)](x.contiguous(), out, x.shape[1], BLOCK)
    return out


def cupy() -> Any:
    return importlib.import_module("cupy")


@functools.cache
def cuda_module() -> Any:
    return cupy().RawModule(code=Path(__file__).with_name("cuda_sources.cu").read_text(), options=("--std=c++17",))


def callers_stream() -> Any:
    return cupy().cuda.ExternalStream(torch.cuda.current_stream().cuda_stream)


def as_argument(value: Tensor | float) -> Any:
    if isinstance(value, Tensor):
        return np.uint64(value.data_ptr())
    return np.float32(value) if isinstance(value, float) else np.int64(value)


def launch(name: str, blocks: int, *arguments: Tensor | float, threads: int = THREADS, stream: Any = None) -> None:
    if blocks > 0:
        with callers_stream() if stream is None else stream:
            cuda_module().get_function(name)((blocks,), (threads,), tuple(map(as_argument, arguments)))


def cuda_negate(x: Tensor, on_default_stream: bool) -> Tensor:
    out = x.new_empty(x.shape)
    stream = cupy().cuda.Stream.null if on_default_stream else None
    launch("scale", blocks_for(x.numel(), THREADS), x.contiguous(), out, x.numel(), -1.0, stream=stream)
    return out


def cuda_negate_in_fours(x: Tensor, checks_alignment: bool) -> Tensor:
    x, out = x.contiguous(), x.new_empty(x.shape)
    uses_vectors = not checks_alignment or x.data_ptr() % 16 == 0
    launch("negate_in_fours", blocks_for(x.numel(), 4 * THREADS), x, out, x.numel(), uses_vectors)
    return out


def cuda_negate_rows(x: Tensor, wide: bool) -> Tensor:
    out = x.new_empty(x.shape)
    launch("negate_rows", len(x), x, out, x.shape[1], *x.stride(), wide)
    return out


def cuda_row_sums(x: Tensor, synchronises: bool = True, threads: int = 1024) -> Tensor:
    out = x.new_empty(len(x))
    launch("row_sums", len(x), x.contiguous(), out, x.shape[1], synchronises, threads=threads)
    return out


def cuda_row_sums_with_wider_blocks_for_few_rows(x: Tensor) -> Tensor:
    return cuda_row_sums(x, threads=1024 if len(x) < 16 else 128)


def cuda_reverse_into(x: Tensor, out: Tensor, swaps_pairs: bool) -> Tensor:
    require_contiguous(out)
    launch("reverse_rows", len(x), x.contiguous(), out, x.shape[1], swaps_pairs)
    return out


def cuda_scale(x: Tensor, factor: Tensor) -> Tensor:
    out = x.new_empty(x.shape)
    launch("scale_by_pointer", blocks_for(x.numel(), THREADS), x.contiguous(), out, x.numel(), factor)
    return out


class ScaleByHostValue:
    """It may not wait for the device while a graph is captured, and then passes the factor that it last read."""

    factor = 1.0

    def __call__(self, x: Tensor, factor: Tensor) -> Tensor:
        if not torch.cuda.is_current_stream_capturing():
            self.factor = float(factor)
        out = x.new_empty(x.shape)
        launch("scale", blocks_for(x.numel(), THREADS), x.contiguous(), out, x.numel(), self.factor)
        return out


class ColumnSumsInWorkspace:
    """`clears` is "own", "none", or "next": two halves take turns, and each call clears that of the next."""

    def __init__(self, clears: str) -> None:
        self.clears = clears
        self.turn = 0

    @functools.cached_property
    def halves(self) -> Tensor:
        return torch.zeros(2, WIDEST_WORKSPACE, device="cuda")

    def __call__(self, x: Tensor) -> Tensor:
        if x.shape[1] > WIDEST_WORKSPACE:
            raise ValueError(f"more than {WIDEST_WORKSPACE} columns")
        sums = self.halves[self.turn]
        if self.clears == "own":
            sums.zero_()
        elif self.clears == "next":
            self.turn = 1 - self.turn
            self.halves[self.turn].zero_()
        launch("add_rows_atomically", blocks_for(x.numel(), THREADS), x.contiguous(), sums, x.numel(), x.shape[1])
        return sums[: x.shape[1]].clone()


def cupy_rms_norm(x: Tensor, lost_columns: int) -> Any:
    with callers_stream():
        values = cupy().from_dlpack(x)
        squares = (values * values).sum(-1, keepdims=True)
        return values / cupy().sqrt(squares / (x.shape[1] - lost_columns) + EPSILON)


@functools.cache
def jitted_gelu() -> Any:
    jax = importlib.import_module("jax")
    return jax.jit(jax.nn.gelu, static_argnames="approximate")


def jax_gelu(x: Tensor, approximate: bool) -> Any:
    values = importlib.import_module("jax.numpy").from_dlpack(x.clone(memory_format=torch.contiguous_format))
    return jitted_gelu()(values, approximate=approximate).block_until_ready()


def add_into(a: Tensor, b: Tensor, out: Tensor) -> Tensor:
    return out.copy_(a + b)


def reverse_into(x: Tensor, out: Tensor) -> Tensor:
    return out.copy_(x.flip(1))


def rms_norm(x: Tensor) -> Tensor:
    return x * (x.square().mean(-1, keepdim=True) + EPSILON).rsqrt()


def rows_and_factor(m: int, n: int) -> tuple[Tensor, ...]:
    return randn(m, n, dtype=torch.float32), randn(1, dtype=torch.float32)


ROWS: Sizes = {"m": 32, "n": 512}
LONG_ROWS: Sizes = {"m": 64, "n": 4096}
f32_rows, f16_rows = partial(rows, dtype=torch.float32), partial(rows, dtype=torch.float16)

adding = partial(Case, reference=add_into, inputs=partial(f32_rows, count=3), sizes=ROWS, writes=(2,))
summing_rows = partial(Case, reference=partial(torch.sum, dim=1), inputs=f32_rows, sizes=LONG_ROWS)
batched = partial(summing_rows, options={"batch": "m"})
summing_columns = partial(Case, reference=partial(torch.sum, dim=0), inputs=f32_rows, sizes=ROWS)
normalising = partial(Case, reference=partial(torch.softmax, dim=1), inputs=f16_rows, sizes=ROWS)
rectifying = partial(Case, reference=torch.relu, inputs=f32_rows, sizes=ROWS)
negating = partial(Case, reference=torch.neg, inputs=f32_rows, sizes=ROWS)
far_apart = partial(negating, options={"large_offsets": True})
reversing = partial(
    Case,
    reference=reverse_into,
    inputs=partial(f32_rows, count=2),
    sizes=ROWS,
    writes=(1,),
    options={"in_place": {1: 0}},
)
scaling = partial(Case, reference=torch.mul, inputs=rows_and_factor, sizes=ROWS)
in_cupy = partial(Case, reference=rms_norm, inputs=f32_rows, sizes=ROWS)
in_jax = partial(Case, reference=torch.nn.functional.gelu, inputs=f32_rows, sizes=ROWS)

CASES = [
    adding("triton: masks its store", True, partial(triton_add_into, masks_store=True)),
    adding("triton: stores without a mask", False, partial(triton_add_into, masks_store=False)),
    summing_rows("triton: masks its load", True, partial(triton_row_sums, masks_load=True)),
    summing_rows("triton: loads without a mask", False, partial(triton_row_sums, masks_load=False)),
    normalising("triton: pads scores with -inf", True, partial(triton_softmax, pads_with_zero=False)),
    normalising("triton: pads scores with zeros", False, partial(triton_softmax, pads_with_zero=True)),
    rectifying("triton: keeps NaN", True, partial(triton_relu, keeps_nan=True)),
    rectifying("triton: swallows NaN", False, partial(triton_relu, keeps_nan=False)),
    summing_columns("triton: adds atomically", True, partial(triton_column_sums, zeroes=True)),
    summing_columns("triton: adds to fresh memory", False, partial(triton_column_sums, zeroes=False)),
    far_apart("triton: has 64-bit offsets", True, partial(triton_negate, wide=True)),
    far_apart("triton: has 32-bit offsets", False, partial(triton_negate, wide=False)),
    summing_rows("cuda: synchronises its block", True, cuda_row_sums),
    summing_rows("cuda: lacks __syncthreads", False, partial(cuda_row_sums, synchronises=False)),
    batched("cuda: has one size of block", True, cuda_row_sums),
    batched("cuda: sizes its blocks by the batch", False, cuda_row_sums_with_wider_blocks_for_few_rows),
    negating("cuda: uses the caller's stream", True, partial(cuda_negate, on_default_stream=False)),
    negating("cuda: uses the default stream", False, partial(cuda_negate, on_default_stream=True)),
    negating("cuda: checks alignment", True, partial(cuda_negate_in_fours, checks_alignment=True)),
    negating("cuda: loads unaligned", False, partial(cuda_negate_in_fours, checks_alignment=False)),
    far_apart("cuda: has 64-bit offsets", True, partial(cuda_negate_rows, wide=True)),
    far_apart("cuda: has 32-bit offsets", False, partial(cuda_negate_rows, wide=False)),
    reversing("cuda: swaps in place", True, partial(cuda_reverse_into, swaps_pairs=True)),
    reversing("cuda: overwrites its input in place", False, partial(cuda_reverse_into, swaps_pairs=False)),
    scaling("cuda: reads its factor on the device", True, cuda_scale),
    scaling("cuda: bakes a value into a graph", False, ScaleByHostValue()),
    summing_columns("cuda: resets its workspace", True, ColumnSumsInWorkspace("own")),
    summing_columns("cuda: does not reset its workspace", False, ColumnSumsInWorkspace("none")),
    summing_columns("cuda: bakes a pointer into a graph", False, ColumnSumsInWorkspace("next")),
    in_cupy("cupy: rms norm", True, partial(cupy_rms_norm, lost_columns=0)),
    in_cupy("cupy: divides by n - 1", False, partial(cupy_rms_norm, lost_columns=1)),
    in_jax("jax: gelu", True, partial(jax_gelu, approximate=False)),
    in_jax("jax: approximates gelu in f32", False, partial(jax_gelu, approximate=True)),
]
