"""Chooses how to view a tensor, by its library. No library is imported here: a tensor's own is loaded already."""

import functools
import sys
from collections.abc import Callable
from typing import Any

from . import _core, _from_dlpack
from ._borrowed import Borrowed, no_gpu_reason

TENSOR_CLASSES = {"torch": "Tensor", "numpy": "ndarray", "cupy": "ndarray", "jax": "Array"}


def library_of(value: object) -> str | None:
    for library, name in TENSOR_CLASSES.items():
        if isinstance(value, getattr(sys.modules.get(library), name, ())):
            return library
    if hasattr(value, "__dlpack__"):
        return "dlpack"
    return "cuda" if hasattr(value, "__cuda_array_interface__") else None


def jax_exports(array: Any) -> bool:
    """Whether DLPack can describe the array. JAX assembles the others on the host."""
    if isinstance(array, sys.modules["jax"].core.Tracer):
        raise _core.Error("view: a JAX tracer has no values; call this outside jit, or through jax.debug.callback")
    devices = array.devices()
    platform = next(iter(devices)).platform
    is_readable = len(devices) == 1 and (platform == "cpu" or (platform == "gpu" and not no_gpu_reason()))
    return is_readable and not array.dtype.name.startswith(("int2", "uint2", "int4", "uint4", "float6_"))


@functools.cache
def torch_borrower() -> Callable[[object], Borrowed]:
    from . import _from_torch

    return _from_torch.borrow


def borrow(tensor: object) -> Borrowed:
    library = library_of(tensor)
    if library == "torch":
        return torch_borrower()(tensor)
    if library == "dlpack" or (library == "jax" and jax_exports(tensor)):
        return _from_dlpack.borrow(tensor)
    if library == "cuda":
        from . import _from_cuda_interface

        return _from_cuda_interface.borrow(tensor)
    from . import _from_arrays

    return _from_arrays.borrow_cupy(tensor) if library == "cupy" else _from_arrays.borrow_numpy(tensor)


def shared_stream(reference: Borrowed, run: Borrowed) -> int:
    """The stream on which to read both. If the reference is ordered by another, this waits for that one."""
    stream = (reference.stream if run.gpu is None else run.stream) or 0
    is_elsewhere = reference.stream != stream or run.gpu not in (None, reference.gpu)
    if reference.gpu is not None and reference.stream is not None and is_elsewhere:
        _core.synchronize(reference.gpu, reference.stream)
    return stream


def current_stream() -> int:
    """PyTorch's current stream, or else CuPy's, or else the null stream. This does not start PyTorch's GPU side."""
    torch, cupy = sys.modules.get("torch"), sys.modules.get("cupy")
    stream: int = torch.cuda.current_stream().cuda_stream if torch and torch.cuda.is_initialized() else 0
    if stream == 0 and cupy and cupy.cuda.is_available():
        stream = cupy.cuda.get_current_stream().ptr
    return stream
