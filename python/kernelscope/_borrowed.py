"""A view of another library's tensor, made from the address and strides that the library reports."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

from . import _core

# The dtype of the two parts of a complex number, by the names that the array libraries use.
COMPLEX_PARTS = {"complex32": "f16", "bcomplex32": "bf16", "complex64": "f32", "complex128": "f64"}


class Borrowed(NamedTuple):
    view: _core.View
    # Keeps the memory alive.
    owner: object
    gpu: int | None
    # The stream that orders work on the memory. None if the values are complete and the owner's streams are unknown.
    stream: int | None


@functools.cache
def no_gpu_reason() -> str:
    """Why tensors on a GPU must be copied to the host, such as a build without GPU support. Empty if they need not."""
    return _core.no_device_reason()


def dtype_name(dtype: object) -> str:
    """The name of a dtype that is given as text, or as the object of any array library."""
    return str(getattr(dtype, "__name__", dtype)).removeprefix("torch.")


def view_of(address: int, dtype: str, shape: Sequence[int], strides: Sequence[int], gpu: int | None) -> _core.View:
    """For elements that fill whole bytes; one of 4 bits lies in the low half of its byte. Strides count elements."""
    if dtype in COMPLEX_PARTS:
        return _core.View(address, COMPLEX_PARTS[dtype], (*shape, 2), (*doubled(strides), 1), gpu)
    bits = _core.dtype_bits(dtype)
    if bits == 6:
        raise _core.Error(f"view: {dtype} with a byte for each element can be read only from a NumPy array")
    return _core.View(address, dtype, shape, doubled(strides) if bits == 4 else strides, gpu)


def view_of_pairs(
    address: int, dtype: str, shape: Sequence[int], strides: Sequence[int], gpu: int | None
) -> _core.View:
    """For bytes that each hold two elements. They extend the axis that is contiguous, or else form a new last axis."""
    new_shape, new_strides = list(shape), doubled(strides)
    contiguous = [axis for axis, stride in enumerate(strides) if stride == 1]
    if not contiguous:
        return _core.View(address, dtype, (*shape, 2), (*new_strides, 1), gpu)
    new_shape[contiguous[-1]] *= 2
    new_strides[contiguous[-1]] = 1
    return _core.View(address, dtype, new_shape, new_strides, gpu)


def doubled(strides: Sequence[int]) -> list[int]:
    return [2 * stride for stride in strides]


def row_major_strides(shape: Sequence[int]) -> list[int]:
    strides = [1] * len(shape)
    for axis in reversed(range(len(shape) - 1)):
        strides[axis] = strides[axis + 1] * max(shape[axis + 1], 1)
    return strides
