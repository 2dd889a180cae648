"""Keeps trace points out of the graphs that torch.export, torch.fx, torch.jit.trace and the ONNX exporters make."""

import warnings
from collections.abc import Callable
from typing import Any, TypeVar

import torch

from ._ranks import is_tracing

Function = TypeVar("Function", bound=Callable[..., Any])

is_exporting = getattr(torch.compiler, "is_exporting", lambda: False)
is_fx_tracing = getattr(torch.fx._symbolic_trace, "is_fx_symbolic_tracing", torch.fx._symbolic_trace.is_fx_tracing)


def run_while_compiling(function: Function) -> Function:
    """All that torch.compiler.assume_constant_result does, apart from importing the compiler, which takes seconds."""
    function._dynamo_marked_constant = True  # type: ignore[attr-defined]
    # Older compilers keep the result in a global with the name of the code, which would replace the function.
    function.__code__ = function.__code__.replace(co_name=f"{function.__name__}_result")
    return function


@run_while_compiling
def is_capturing_graph() -> bool:
    """Such a graph leaves the process, and the tensors that make it have no values. That of torch.compile does not."""
    # It is itself compiled only after a break in the graph, and some compilers take is_exporting() for always true.
    if torch.compiler.is_dynamo_compiling():
        return False
    return bool(is_exporting() or is_fx_tracing() or torch._C._get_tracing_state())


@run_while_compiling
def leaves_point_out() -> bool:
    if not is_capturing_graph():
        return False
    if is_tracing():
        text = "a graph that torch.export, torch.fx or torch.jit.trace captures has no trace points; trace the module"
        warnings.warn(text, RuntimeWarning, stacklevel=4)
    return True
