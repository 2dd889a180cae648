"""Recording a trace."""

import contextlib
import functools
import os
import sys
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from . import _core
from ._borrowed import dtype_name
from ._endings import OPEN_TRACES, admit_exception, watch_exits
from ._load import Path
from ._ranks import distributed_place, is_tracing
from ._record import Lineage, record_now
from ._steps import STEPS


def start(folder: str, overwrite: bool, rank: int | None, world_size: int | None) -> _core.Tracer:
    if rank is None and world_size is not None:
        raise ValueError("world_size needs a rank")
    if rank is None:
        rank, world_size = distributed_place()
    try:
        return _core.Tracer(folder, overwrite, rank, world_size)
    except _core.Error as error:
        raise _core.Error(str(error).replace("set KERNELSCOPE_TRACE_OVERWRITE=1", "pass overwrite=True")) from None


@contextlib.contextmanager
def trace(
    path: Path,
    model: object = None,
    *,
    modules: str | Callable[[str, Any], bool] = "",
    inputs: bool = False,
    gradients: bool = False,
    ops: bool = False,
    overwrite: bool = False,
    rank: int | None = None,
    world_size: int | None = None,
) -> Iterator[None]:
    """Records into a folder until the block ends: the outputs of the model's modules, `record` and C++'s KS_TRACE.

    `modules` chooses by name, as in "layers.3.*,-*.dropout", or is a function of a name and a module. `ops` adds the
    result of each operator in those modules' own code. A trace that lost tensors, or recorded none, ends with a
    RuntimeWarning. The rank is by default that of torch.distributed, or else the launcher's.
    """
    with contextlib.ExitStack() as stack:
        # The hooks come first, so that a model or a filter that is refused leaves an earlier trace as it was.
        if model is not None:
            from ._hooks import hooked

            stack.enter_context(hooked(model, modules, inputs, gradients, ops))
        elif modules or inputs or gradients or ops:
            raise ValueError("modules, inputs, gradients and ops need a model")
        tracer = start(os.fsdecode(path), bool(overwrite), rank, world_size)
        watch_exits()
        STEPS.are_marked = False
        OPEN_TRACES.append(path)
        stack.callback(OPEN_TRACES.pop)
        try:
            yield
        except BaseException as problem:
            admit_exception(problem)
            raise
        finally:
            outcome = tracer.finish()
            for text in outcome["warnings"]:
                warnings.warn(_core.printable(text), RuntimeWarning, stacklevel=3)


def is_left_out_of_graph() -> bool:
    if "torch" not in sys.modules:
        return False
    from ._graph_capture import leaves_point_out

    return leaves_point_out()


def is_compiling() -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and bool(torch.compiler.is_compiling())


def record(
    name: str,
    tensor: object,
    *,
    axes: Sequence[str] | None = None,
    valid_rows: object = None,
    precision: object = None,
    op: str = "",
    inputs: str | Sequence[str | tuple[str, int]] = (),
    weights: str | Sequence[str] = (),
    mask: str = "",
    positions: str = "",
    model: str = "",
) -> None:
    """Adds a copy of the tensor to the trace. It does nothing outside `trace`, unless KERNELSCOPE_TRACE is set.
    Of a DTensor, each rank records its own part.

    `axes` names each axis. `valid_rows` says how many positions of the first axis hold values; given as a tensor on the
    GPU, it is read at each replay of a graph. `precision` is the format it was computed in, where its dtype misleads.

    `op` made it from `inputs`, which are all the nearest traced tensors: a name means the latest of that name, and
    (name, n) the n-th before that. Each of `weights` is "NAME=FORMAT". `mask` and `positions` name traced tensors that
    describe its tokens. `model`, on a model's first input, is where its weights were loaded from.
    """
    precision_name = "" if precision is None else dtype_name(precision)
    compiling = is_compiling()
    if not (compiling or is_tracing()) or is_left_out_of_graph():
        return
    links = [inputs] if isinstance(inputs, str) else inputs
    lineage = Lineage(
        op,
        tuple((link, 0) if isinstance(link, str) else link for link in links),
        (weights,) if isinstance(weights, str) else tuple(weights),
        mask,
        positions,
        model,
    )
    if compiling:
        from ._compiled import record_later

        record_later(name, tensor, axes, valid_rows, precision_name, lineage)
        return
    caller = sys._getframe(1)
    source = (caller.f_code.co_filename, caller.f_lineno)
    store = functools.partial(record_now, name, tensor, source, axes, valid_rows, precision_name)
    # It is loaded once a model has been traced.
    if following := sys.modules.get(f"{__package__}._following"):
        following.record_in_model(name, tensor, lineage, store)
    else:
        store(lineage)


def trace_step() -> None:
    """Begins a step: the first call begins step 0. In a CUDA graph, each replay begins one.

    Each call of a traced model begins a step too, until this has been called.
    """
    if is_compiling():
        is_on = not is_left_out_of_graph() and _core.tracing()
    else:
        is_on = is_tracing() and not is_left_out_of_graph()
    if is_on:
        STEPS.mark()
