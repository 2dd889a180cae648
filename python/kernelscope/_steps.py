"""Each call of a model is a step, unless the program marks its steps itself."""

from . import _core
from ._borrow import current_stream


class Steps:
    def __init__(self) -> None:
        self.are_marked = False

    def mark(self) -> None:
        self.are_marked = True
        _core.trace_step(current_stream())

    def begin_call(self) -> None:
        if not self.are_marked:
            _core.trace_step(current_stream())


STEPS = Steps()
