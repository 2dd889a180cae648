"""Trace points inside torch.compile, as an operator that the compiler keeps in its graph."""

import contextlib
import json
import sys
from collections.abc import Iterator, Sequence
from typing import Any, cast

import torch

from ._core import Error
from ._record import UNKNOWN, Lineage, record_now

# Every trace point claims to write this tensor. That keeps the compiler from dropping or reordering them.
# With an element, it would make Inductor build a C++ kernel to write it back.
with torch.inference_mode(False):
    ORDER = torch.empty(0, device="cpu")

LIBRARY = cast(Any, torch.library.Library)("kernelscope", "DEF")
LIBRARY.define(
    "record(Tensor(a!) order, Tensor tensor, Tensor? rows, str name, str file, int line, str axes, str precision,"
    " bool wants_gradient, str lineage) -> ()"
)
# Separates the names of axes. Older compilers cannot pass a list of strings to an operator.
SEPARATOR = "\t"


def run(
    order: Any,
    tensor: Any,
    rows: Any,
    name: str,
    file: str,
    line: int,
    axes: str,
    precision: str,
    wants_gradient: bool,
    lineage: str,
) -> None:
    if wants_gradient:
        raise Error(f'trace: the gradient of "{name}" is out of reach inside torch.compile; trace the eager model')
    names = axes.split(SEPARATOR) if axes else None
    record_now(name, tensor, (file, line), names, rows, precision, Lineage(*json.loads(lineage)))


LIBRARY.impl("record", run, "CompositeExplicitAutograd")
torch.library.register_fake("kernelscope::record", lambda *arguments: None, lib=LIBRARY)


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def as_json(*fields: object) -> str:
    return json.dumps(fields)


def record_later(
    name: str,
    tensor: Any,
    source: tuple[str, int],
    axes: Sequence[str] | None = None,
    valid_rows: Any = None,
    precision: str = "",
    wants_gradient: bool = False,
    lineage: Lineage = UNKNOWN,
) -> None:
    rows = None if valid_rows is None else torch.as_tensor(valid_rows)
    names = SEPARATOR.join(axes or ())
    torch.ops.kernelscope.record(
        ORDER, tensor.detach(), rows, name, *source, names, precision, wants_gradient, as_json(*lineage)
    )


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
    limits = [name for name in ("recompile_limit", "accumulated_recompile_limit") if hasattr(config, name)]
    raised = {name: getattr(config, name) * modules for name in limits}
    try:
        with config.patch(raised) if config else contextlib.nullcontext():
            yield
    finally:
        forget_compiled_code()
