"""Trace points inside torch.compile, as an operator that the compiler keeps in its graph."""

import contextlib
import itertools
import json
import sys
import weakref
from collections.abc import Iterator, Sequence
from typing import Any, cast

import torch
from torch.utils._python_dispatch import _disable_current_modes

from ._dtensors import own_part, parts_of
from ._graph_capture import run_while_compiling
from ._record import Lineage, record_now
from ._servers import is_warming_up

# NVIDIA's containers have a release's alpha, which sorts before the release.
if torch.__version__ < "2.4.dev0":
    raise ImportError(f"kernelscope needs PyTorch 2.4 or later to trace or replay a model; this is {torch.__version__}")

# Every trace point claims to write this tensor. That keeps the compiler from dropping or reordering them.
# With an element, it would make Inductor build a C++ kernel to write it back. This module may be imported under any
# mode, such as one that makes fake tensors.
with torch.inference_mode(False), _disable_current_modes():
    ORDER = torch.empty(0, device="cpu")

LIBRARY = cast(Any, torch.library.Library)("kernelscope", "DEF")
LIBRARY.define(
    "record(Tensor(a!) order, Tensor tensor, Tensor? rows, str name, str axes, str precision, str lineage) -> ()"
)
LIBRARY.define("call(Tensor(a!) order, Tensor[] tensors, str target, str method, str constants) -> ()")
# Separates the names of axes. Older compilers cannot pass a list of strings to an operator.
SEPARATOR = "\t"

RECOMPILE_LIMITS = ("recompile_limit", "accumulated_recompile_limit")

# What graphs can call, by key.
TARGETS: weakref.WeakValueDictionary[str, object] = weakref.WeakValueDictionary()
KEYS = itertools.count()

# Set while the compiler looks at each frame, also in those that it leaves to Python after a break in the graph.
frame_callback = getattr(torch._C._dynamo.eval_frame, "get_eval_frame_callback", lambda: None)


def in_compiled_code() -> bool:
    return torch.compiler.is_compiling() or frame_callback() is not None


def run_record(order: Any, tensor: Any, rows: Any, name: str, axes: str, precision: str, lineage: str) -> None:
    names = axes.split(SEPARATOR) if axes else None
    record_now(name, tensor, ("", 0), names, rows, precision, Lineage(*json.loads(lineage)))


def run_call(order: Any, tensors: list[Any], target: str, method: str, constants: str) -> None:
    if target in TARGETS and not is_warming_up():
        with torch._C.DisableTorchFunction():
            getattr(TARGETS[target], method)(tensors, *json.loads(constants))


for operator, implementation in (("record", run_record), ("call", run_call)):
    LIBRARY.impl(operator, implementation, "CompositeExplicitAutograd")
    torch.library.register_fake(f"kernelscope::{operator}", lambda *arguments: None, lib=LIBRARY)


@run_while_compiling
def as_json(*fields: object) -> str:
    return json.dumps(fields)


def record_later(
    name: str, tensor: Any, axes: Sequence[str] | None, valid_rows: Any, precision: str, lineage: Lineage
) -> None:
    rows = None if valid_rows is None else torch.as_tensor(valid_rows)
    names = SEPARATOR.join(axes or ())
    fields = as_json(*lineage[:-1], parts_of(tensor))
    torch.ops.kernelscope.record(ORDER, own_part(tensor).detach(), rows, name, names, precision, fields)


def callable_later(target: object) -> str:
    """A key for `call_later`, which is good for as long as the object lives."""
    key = str(next(KEYS))
    TARGETS[key] = target
    return key


def call_later(key: str, method: str, tensors: list[Any], constants: tuple[Any, ...]) -> None:
    """Each run of the graph calls the method with the tensors and then the constants, as JSON gives them back."""
    values = [own_part(tensor).detach() for tensor in tensors]
    torch.ops.kernelscope.call(ORDER, values, key, method, as_json(*constants))


def forget_compiled_code() -> None:
    """Compiled code does not notice that hooks have come or gone, and would go on as it was."""
    if "torch._dynamo" in sys.modules:
        torch.compiler.reset()


@contextlib.contextmanager
def recompiling(modules: int) -> Iterator[None]:
    """Layers that shared their compiled code each need their own once they have names. Past the compiler's limit on
    recompiling, they would run eagerly."""
    forget_compiled_code()
    config = getattr(sys.modules.get("torch._dynamo"), "config", None)
    limits = [name for name in RECOMPILE_LIMITS if hasattr(config, name)]
    raised = {name: getattr(config, name) * modules for name in limits}
    try:
        with config.patch(raised) if config else contextlib.nullcontext():
            yield
    finally:
        forget_compiled_code()
