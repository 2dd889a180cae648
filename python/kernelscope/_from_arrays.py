"""Views of NumPy and CuPy arrays. DLPack will not do: NumPy exports none of the types of ml_dtypes through it."""

import sys
from typing import Any

import numpy as np

from . import _core
from ._borrowed import Borrowed, no_gpu_reason, row_major_strides, view_of


def in_whole_elements(array: Any) -> Any:
    """Copies only what strides that count elements cannot describe, such as a field of a structured array."""
    if not array.dtype.isnative:
        return array.astype(array.dtype.newbyteorder("="))
    return array.copy() if any(stride % array.itemsize for stride in array.strides) else array


def element_strides(array: Any) -> list[int]:
    return [stride // array.itemsize for stride in array.strides]


def borrow_numpy(values: Any) -> Borrowed:
    if "numpy.ma" in sys.modules and np.ma.is_masked(values):
        raise _core.Error("view: the array has masked elements; pass its filled() or compressed()")
    array = np.asarray(values)
    if array.dtype.kind in "OSUMmT" or array.dtype.names is not None:
        raise TypeError(f"expected a tensor of numbers, but got {type(values).__name__} with dtype {array.dtype}")
    array = in_whole_elements(array)
    dtype = array.dtype.name
    if dtype.startswith("float6_"):
        # Steps of 6 bits cannot land on each byte, so these are packed into a copy.
        bits = np.unpackbits(array.reshape(-1, 1).view(np.uint8), axis=1, count=6, bitorder="little")
        packed = np.packbits(bits, bitorder="little")
        view = _core.View(packed.ctypes.data, dtype, array.shape, row_major_strides(array.shape), None)
        return Borrowed(view, packed, None, None)
    return Borrowed(view_of(array.ctypes.data, dtype, array.shape, element_strides(array), None), array, None, None)


def borrow_cupy(array: Any) -> Borrowed:
    if no_gpu_reason():
        return borrow_numpy(array.get())
    array = in_whole_elements(array)
    gpu = array.device.id
    view = view_of(array.data.ptr, array.dtype.name, array.shape, element_strides(array), gpu)
    return Borrowed(view, array, gpu, sys.modules["cupy"].cuda.get_current_stream(gpu).ptr)
