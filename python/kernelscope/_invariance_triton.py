"""Makes each launch of a Triton kernel an operation of a watched run. PyTorch's dispatcher does not see them."""

import contextlib
import functools
import sys
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from torch import Tensor
from torch.utils._python_dispatch import _disable_current_modes, _get_current_dispatch_mode_stack

from ._invariance_bits import bits_of, digests_of, is_readable
from ._invariance_watch import Scalar, Watch, is_capturing, is_scalar
from ._operators import tensors_among
from ._replay_operators import Does


def name_of(kernel: Any) -> str:
    while hasattr(kernel, "fn"):  # An autotuner or heuristics wrap the kernel, and that wraps the function.
        kernel = kernel.fn
    return f"triton.{kernel.__name__}"


def is_only_allocated(tensor: Tensor, watch: Watch) -> bool:
    sources = watch.operand(tensor).sources
    return bool(sources) and all(watch.operations[each.operation].is_opaque for each in sources)


def watched_launch(watch: Watch, kernel: Any, launch: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Nothing declares what a kernel writes. Its results are the tensors that it changes or is the first to get."""
    # The watch is not on the stack in another thread, or within an operator that it already lists.
    if watch not in _get_current_dispatch_mode_stack() or is_capturing():
        return launch(*args, **kwargs)
    named = dict(zip(kernel.arg_names, args, strict=False)) | kwargs
    # A descriptor holds its tensor as `base`.
    tensors = list(filter(is_readable, tensors_among(getattr(value, "base", value) for value in named.values())))
    scalars = {name: Scalar(value, isinstance(value, int)) for name, value in named.items() if is_scalar(value)}
    with _disable_current_modes():  # type: ignore[no-untyped-call, unused-ignore]
        operation = watch.begin(name_of(kernel), Does.COMPUTE, tensors, scalars)
        earlier = [digests_of(bits_of(tensor)) for tensor in tensors]
        returned = launch(*args, **kwargs)
        results = [
            tensor
            for tensor, digests in zip(tensors, earlier, strict=True)
            if is_only_allocated(tensor, watch) or not np.array_equal(digests, digests_of(bits_of(tensor)))
        ]
        watch.end(operation, results)
    return returned


@contextlib.contextmanager
def watching_triton(watch: Watch) -> Iterator[None]:
    module = sys.modules.get("triton.runtime.jit")
    if module is None:
        yield
        return
    with_grid = module.KernelInterface.__getitem__

    def watched_with_grid(kernel: Any, grid: Any) -> Callable[..., Any]:
        return functools.partial(watched_launch, watch, kernel, with_grid(kernel, grid))

    module.KernelInterface.__getitem__ = watched_with_grid
    try:
        yield
    finally:
        module.KernelInterface.__getitem__ = with_grid
