# mypy: allow-untyped-decorators, allow-untyped-calls, disable-error-code="attr-defined, call-overload, operator"
"""The Triton kernels of device_kernels.py. A constant switches each fault on."""

import triton
import triton.language as tl


# Sizes are not specialised, since each variant costs a compilation.
@triton.jit(do_not_specialize=["count"])
def add(
    a: tl.tensor, b: tl.tensor, out: tl.tensor, count: tl.tensor, BLOCK: tl.constexpr, MASKS_STORE: tl.constexpr
) -> None:
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    sums = tl.load(a + at, at < count, 0.0) + tl.load(b + at, at < count, 0.0)
    if MASKS_STORE:
        tl.store(out + at, sums, at < count)
    else:
        tl.store(out + at, sums)


@triton.jit(do_not_specialize=["n"])
def row_sums(x: tl.tensor, out: tl.tensor, n: tl.tensor, BLOCK: tl.constexpr, MASKS_LOAD: tl.constexpr) -> None:
    row = tl.program_id(0)
    sums = tl.zeros((BLOCK,), tl.float32)
    for start in range(0, n, BLOCK):
        at = start + tl.arange(0, BLOCK)
        if MASKS_LOAD:
            sums += tl.load(x + row * n + at, at < n, 0.0).to(tl.float32)
        else:
            sums += tl.load(x + row * n + at).to(tl.float32)
    tl.store(out + row, tl.sum(sums))


@triton.jit(do_not_specialize=["n"])
def softmax(x: tl.tensor, out: tl.tensor, n: tl.tensor, BLOCK: tl.constexpr, PADS_WITH_ZERO: tl.constexpr) -> None:
    column = tl.arange(0, BLOCK)
    at = tl.program_id(0) * n + column
    scores = tl.load(x + at, column < n, 0.0 if PADS_WITH_ZERO else -float("inf")).to(tl.float32)
    weights = tl.exp(scores - tl.max(scores))
    tl.store(out + at, weights / tl.sum(weights), column < n)


@triton.jit(do_not_specialize=["count"])
def relu(x: tl.tensor, out: tl.tensor, count: tl.tensor, BLOCK: tl.constexpr, KEEPS_NAN: tl.constexpr) -> None:
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    values = tl.load(x + at, at < count)
    if KEEPS_NAN:
        tl.store(out + at, tl.where(values < 0, 0.0, values), at < count)
    else:
        tl.store(out + at, tl.maximum(values, 0.0), at < count)


@triton.jit(do_not_specialize=["n", "row_stride", "column_stride"])
def negate(
    x: tl.tensor,
    out: tl.tensor,
    n: tl.tensor,
    row_stride: tl.tensor,
    column_stride: tl.tensor,
    BLOCK: tl.constexpr,
    WIDE: tl.constexpr,
) -> None:
    row = tl.program_id(0)
    if WIDE:
        row = row.to(tl.int64)
    for start in range(0, n, BLOCK):
        column = (start + tl.arange(0, BLOCK)).to(tl.int64)
        values = tl.load(x + row * row_stride + column * column_stride, column < n)
        tl.store(out + row * n + column, -values, column < n)


@triton.jit(do_not_specialize=["n"])
def add_rows_atomically(x: tl.tensor, out: tl.tensor, n: tl.tensor, BLOCK: tl.constexpr) -> None:
    column = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    tl.atomic_add(out + column, tl.load(x + tl.program_id(0) * n + column, column < n), column < n)
