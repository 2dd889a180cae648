"""Views of objects that have only `__cuda_array_interface__`, such as Numba's and PyCUDA's arrays."""

from typing import Any

import numpy as np

from . import _core
from ._borrowed import Borrowed, no_gpu_reason, row_major_strides, view_of


def element_type(typestr: str) -> np.dtype[Any]:
    dtype = np.dtype(typestr)
    if dtype.kind not in "biufc" or not dtype.isnative:
        raise _core.Error(
            f"view: __cuda_array_interface__ gives the type {typestr!r}; expected little-endian numbers. "
            "It cannot name bf16 or fp8: pass those as PyTorch tensors, or through DLPack"
        )
    return dtype


def element_strides(interface: dict[str, Any], itemsize: int) -> list[int]:
    strides = interface.get("strides")
    if strides is None:
        return row_major_strides(interface["shape"])
    if any(stride % itemsize for stride in strides):
        raise _core.Error(f"view: the strides {tuple(strides)} are not whole elements of {itemsize} bytes; pass a copy")
    return [stride // itemsize for stride in strides]


def gpu_holding(address: int) -> int:
    if reason := no_gpu_reason():
        raise _core.Error(f"view: {reason}, and __cuda_array_interface__ offers no copy; copy the array to the host")
    gpu = _core.gpu_holding(address)
    if gpu is None:
        raise _core.Error(f"view: __cuda_array_interface__ gives the address {address:#x}, which CUDA does not know")
    return gpu


def borrow(array: Any) -> Borrowed:
    interface = array.__cuda_array_interface__
    if interface.get("mask") is not None:
        raise _core.Error("view: the array has a mask; pass a copy in which the masked elements are filled")
    dtype, shape = element_type(interface["typestr"]), interface["shape"]
    strides = element_strides(interface, dtype.itemsize)
    if 0 in shape:
        return Borrowed(view_of(0, dtype.name, shape, strides, None), array, None, None)
    address = interface["data"][0]
    gpu = gpu_holding(address)
    # The values are complete once this stream is. It is a handle, or 1 or 2, which are CUDA's own for its default ones.
    if interface.get("stream") is not None:
        _core.synchronize(gpu, interface["stream"])
    return Borrowed(view_of(address, dtype.name, shape, strides, gpu), array, gpu, None)
