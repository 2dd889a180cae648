"""How tensors cross between PyTorch and the library's checker, which lays them out in memory that PyTorch owns."""

import numbers
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import MappingKey, keystr, tree_flatten_with_path

from . import _core
from ._assertion import MAX_RANK
from ._borrow import borrow, library_of
from ._borrowed import dtype_name

# A tensor that owns the memory, and then an address, a dtype, a shape and strides within it.
Placed = tuple[Tensor, int, str, tuple[int, ...], tuple[int, ...]]
Guard = Callable[[_core.View, bool], Placed | None]

TORCH_NAMES = """float64 float32 float16 bfloat16 float8_e4m3fn float8_e4m3fnuz float8_e5m2 float8_e5m2fnuz
float8_e8m0fnu int8 int16 int32 int64 uint8 uint16 uint32 uint64 bool"""
DTYPES = {
    _core.View(0, name, (0,), (1,), None).dtype: getattr(torch, name)
    for name in TORCH_NAMES.split()
    if hasattr(torch, name)
}

UNFILLED = {torch.empty, torch.empty_like, torch.empty_strided, Tensor.new_empty, Tensor.new_empty_strided}
FILLED = {torch.zeros, torch.zeros_like, Tensor.new_zeros, torch.full, torch.full_like, Tensor.new_full}


class UnusableResult(_core.Error):
    """Unlike an exception from the user's function, this is no refusal of one case."""


class Described(NamedTuple):
    view: _core.View
    owner: object
    name: str
    # Of an input, the argument that it is part of. Of a result, the input that it is, or -1.
    place: int
    is_written: bool = False


class Answer(NamedTuple):
    tensors: Sequence[Described] = ()
    refusal: str | None = None
    other_arguments: str = ""


def why_not_plain(tensor: Tensor) -> str | None:
    if tensor.layout != torch.strided or tensor.is_nested or hasattr(tensor, "__tensor_flatten__"):
        return "is not a plain strided tensor; pass its parts"
    if tensor.dtype not in DTYPES.values():
        return f"is {dtype_name(tensor.dtype)}; pass a view of it as real numbers or as bytes"
    if tensor.ndim > MAX_RANK:
        return f"has {tensor.ndim} axes; expected at most {MAX_RANK}"
    return None if tensor.is_cpu or tensor.is_cuda else f"is on {tensor.device}; expected the CPU or a GPU"


def describe_input(tensor: Tensor, name: str, argument: int, is_written: bool) -> Described:
    if problem := why_not_plain(tensor):
        raise _core.Error(f"check_kernel: {name} {problem}")
    borrowed = borrow(tensor)
    if tensor.is_cuda and borrowed.gpu is None:
        raise _core.Error(f"check_kernel: {name} is on a GPU, and this build of kernelscope has no support for one")
    return Described(borrowed.view, borrowed.owner, name, argument, is_written)


def tensor_at(placed: Placed) -> Tensor:
    owner, address, dtype, shape, strides = placed
    storage = owner.untyped_storage()
    offset = max(address - storage.data_ptr(), 0) // DTYPES[dtype].itemsize
    return torch.empty(0, dtype=DTYPES[dtype], device=owner.device).set_(storage, offset, shape, strides)


def is_same_tensor(first: object, second: object) -> bool:
    if first is second or not (isinstance(first, Tensor) and isinstance(second, Tensor)):
        return first is second
    if first.numel() == 0 or first.layout != torch.strided or second.layout != torch.strided:
        return False
    return all(
        fact(first) == fact(second) for fact in (Tensor.data_ptr, Tensor.size, Tensor.stride, lambda each: each.dtype)
    )


def results_in(returned: object) -> dict[str, Any]:
    """Each by its name, which has the keys of any mapping that holds it."""
    found = [(path, each) for path, each in tree_flatten_with_path(returned)[0] if each is not None]
    results = {}
    for at, (path, each) in enumerate(found):
        if not (library_of(each) or isinstance(each, numbers.Number)):
            raise UnusableResult(f"check_kernel: a result is a {type(each).__name__}; expected tensors or numbers")
        if any(isinstance(step, MappingKey) for step in path):
            results[f"result{keystr(path)}"] = each
        else:
            results["the result" if len(found) == 1 else f"result {at}"] = each
    return results


def in_order_of(names: Sequence[str], results: dict[str, Any]) -> dict[str, Any]:
    """Where both sides return mappings, their keys pair the results."""
    if set(names) == set(results):
        return {name: results[name] for name in names}
    if all(any("[" in name for name in side) for side in (names, results)):
        raise UnusableResult(f"check_kernel: the kernel gives {', '.join(results)}; expected {', '.join(names)}")
    return results


def describe_result(result: object, name: str, passed: Sequence[Tensor]) -> Described:
    borrowed = borrow(result)
    if borrowed.gpu is not None and borrowed.stream is not None and not isinstance(result, Tensor):
        _core.synchronize(borrowed.gpu, borrowed.stream)
    place = next((at for at, each in enumerate(passed) if is_same_tensor(result, each)), -1)
    return Described(borrowed.view, borrowed.owner, name, place)


class KernelWatch(TorchFunctionMode):
    """Gives guard zones and poison to the tensors that a kernel's Python code allocates."""

    def __init__(self, guard: Guard | None) -> None:
        super().__init__()
        self.guard = guard
        self.lends_tensors = False

    def __torch_function__(self, function: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        result = function(*args, **kwargs)
        if torch.compiler.is_compiling():
            return result
        self.lends_tensors |= function in (Tensor.__dlpack__, Tensor.__cuda_array_interface__.__get__)
        if (function in UNFILLED or function in FILLED) and kwargs.get("out") is None and not kwargs.get("pin_memory"):
            return self.guarded(result, function in FILLED)
        return result

    def guarded(self, tensor: Tensor, keeps_values: bool) -> Tensor:
        if self.guard is None or type(tensor) is not Tensor or tensor.requires_grad or why_not_plain(tensor):
            return tensor
        if tensor.numel() == 0 or (tensor.is_cuda and torch.cuda.is_current_stream_capturing()):
            return tensor
        try:
            borrowed = borrow(tensor)
        except _core.Error:  # It has no memory, as inside vmap.
            return tensor
        if borrowed.gpu is not None:
            _core.synchronize(borrowed.gpu, borrowed.stream or 0)
        elif tensor.is_cuda:  # This build of kernelscope sees only a copy.
            return tensor
        placed = self.guard(borrowed.view, keeps_values)
        return tensor if placed is None else tensor_at(placed)
