"""Puts one tensor into the trace that is being recorded."""

import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

from . import _core
from ._borrow import borrow, library_of
from ._borrowed import Borrowed
from ._dtensors import NO_PARTS, is_distributed, own_part, parts_of
from ._endings import OPEN_TRACES, watch_endings
from ._ranks import is_tracing


class Lineage(NamedTuple):
    """Where a tensor comes from. Each input is a traced name, and how many tensors of that name have come since."""

    op: str = ""
    inputs: Sequence[tuple[str, int]] = ()
    weights: Sequence[str] = ()
    mask: str = ""
    positions: str = ""
    model: str = ""
    # How many ranks' shards or partial sums make the whole.
    parts: int = 1


UNKNOWN = Lineage()


def row_count(valid_rows: Any, tensor: Borrowed) -> tuple[int, Borrowed | None]:
    """The count by value, or -1; and the tensor that holds it, if it is to be read on the device."""
    if valid_rows is None:
        return -1, None
    counter = borrow(valid_rows) if library_of(valid_rows) else None
    if counter is not None and counter.gpu is not None and counter.gpu == tensor.gpu:
        if counter.view.dtype not in ("i32", "i64") or any(length != 1 for length in counter.view.shape):
            raise ValueError("valid_rows on the GPU must be one int32 or int64")
        return -1, counter
    count = operator.index(valid_rows)
    if count < 0:
        raise ValueError(f"valid_rows is {count}; expected 0 or more")
    return count, None


def record_now(
    name: str,
    tensor: Any,
    source: tuple[str, int],
    axes: Sequence[str] | None = None,
    valid_rows: object = None,
    precision: str = "",
    lineage: Lineage = UNKNOWN,
) -> None:
    if not is_tracing():
        return
    if not OPEN_TRACES:
        watch_endings()
    if is_distributed(tensor):
        lineage, tensor = lineage._replace(parts=parts_of(tensor)), own_part(tensor)
    if lineage.parts == NO_PARTS:
        _core.admit_loss(f"{_core.printable(name)} is a DTensor that awaits more than a sum; record its full_tensor()")
        return
    try:
        borrowed = borrow(tensor)
    except _core.Error as error:
        raise _core.Error(f'trace: cannot record "{_core.printable(name)}": {error}') from error
    view = borrowed.view if axes is None else borrowed.view.named(axes)
    rows, counter = row_count(valid_rows, borrowed)
    _core.record(name, view, borrowed.stream or 0, rows, counter.view if counter else None, precision, *source, lineage)
    # An owner that knows nothing of our stream could reuse the memory before the copy has run.
    if borrowed.gpu is not None and borrowed.stream is None:
        _core.synchronize(borrowed.gpu, 0)
