"""Records the gradients of a module's outputs and parameters when the backward pass reaches them."""

import functools
from typing import Any

from ._record import record_now


class Gradients:
    def __init__(self, source: tuple[str, int]) -> None:
        self.source = source
        # That of the last forward pass: autocast has usually ended by the time of the backward one.
        self.precision = ""
        # Hooks on activations live as long as their graph does, which may be longer than the trace.
        self.active = True

    def record(self, name: str, gradient: Any) -> None:
        if self.active and gradient is not None:
            record_now(f"{name}:grad", gradient, self.source, precision=self.precision)

    def await_output(self, name: str, tensor: Any, precision: str) -> None:
        self.precision = precision
        base = tensor._base
        if base is None or base.grad_fn is None or base.dtype != tensor.dtype:
            tensor.register_hook(functools.partial(self.record, name))
            return
        # An in-place operation on a view, such as ReLU(inplace=True) after Linear, takes the view out of the graph, and
        # its hook never runs. The gradient then passes through the base.
        witness, version, base_strides = tensor.detach(), tensor._version, base.stride()
        place = (tensor.shape, tensor.stride(), tensor.storage_offset() - base.storage_offset())

        def at_view(gradient: Any) -> None:
            if witness._version == version:
                self.record(name, gradient)

        def at_base(gradient: Any) -> None:
            if witness._version != version and gradient is not None:
                laid_out = gradient.new_empty_strided(gradient.shape, base_strides).copy_(gradient)
                self.record(name, laid_out.as_strided(*place))

        tensor.register_hook(at_view)
        base.register_hook(at_base)
