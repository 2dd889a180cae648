"""Watches the operators that run inside a model, and records tensors with what they were computed from."""

import dataclasses
import functools
import os
import sys
import threading
from collections.abc import Callable
from types import FrameType
from typing import Any

import torch
from torch.overrides import TorchFunctionMode, _get_current_function_mode

from . import _core
from ._compiled import in_compiled_code
from ._flow import Flow, Origin, Traced, apart_from
from ._operators import Arguments, Keywords, Operator, is_library_code, operator_of, read_by, tensors_among, written_by
from ._record import Lineage

# Given the operator, what it read, its results and the frame that called it.
OperatorListener = Callable[[Operator, list[torch.Tensor], list[torch.Tensor], FrameType], None]


@dataclasses.dataclass
class Call:
    """A module that is running."""

    module: torch.nn.Module
    # The frame that called `forward`.
    frame: FrameType
    # Lists the module's own weights, which a wrapper such as FSDP may have replaced since the model was called.
    weights: Callable[[], Any]
    on_operator: OperatorListener | None
    # While this is set, its operators are not watched, and its results are taken to come from all that it was given.
    unwatched: Origin | None


def is_called_from(frame: FrameType | None, caller: FrameType | None) -> bool:
    while frame is not None and frame is not caller:
        frame = frame.f_back
    return frame is not None


class Watcher(TorchFunctionMode):
    """The calls and the tensors of one thread. It is on PyTorch's stack of modes only while a model runs.

    A mode of the dispatcher would see more, but torch.compile runs eagerly under one, and its operators depend on
    whether gradients are on.
    """

    def __init__(self, follower: "Follower") -> None:
        self.follower = follower
        self.flow = Flow()
        self.calls: list[Call] = []
        self.is_on = False

    def __torch_function__(self, function: Any, types: Any, arguments: Arguments = (), keywords: Any = None) -> Any:
        keywords = keywords or {}
        result = function(*arguments, **keywords)
        if not in_compiled_code():
            with torch._C.DisableTorchFunction():
                try:
                    self.saw(function, arguments, keywords, result)
                except Exception as problem:
                    self.follower.fail(problem)
        return result

    def saw(self, function: Any, arguments: Arguments, keywords: Keywords, result: Any) -> None:
        if not self.calls or isinstance(result, torch.Size | torch.dtype | torch.device):
            return
        operator, caller = operator_of(function), sys._getframe(2)
        if operator.exposes:
            # kernelscope itself only reads through the addresses that it takes.
            if operator.name != "data_ptr" or not is_library_code(caller):
                self.flow.lose(tensors_among((*arguments, *keywords.values())))
            return
        written, results = written_by(operator, arguments, keywords), tensors_among((result,))
        if not written and not results:
            return
        if keywords.get("out") is not None:
            operator = operator._replace(replaces_target=True)
        call, read = self.calls[-1], read_by(operator, arguments, keywords)
        if not all(map(self.flow.knows, read)):
            self.flow.learn_weights(call.weights())
        self.flow.follow(operator, read, written, results)
        if call.on_operator is not None and operator.computes:
            call.on_operator(operator, read, written or apart_from(results, read), caller)

    def enter(self, call: Call) -> None:
        if self.calls:
            self.calls[-1].unwatched = None
        self.calls.append(call)
        self.switch()

    def leave(self) -> None:
        self.calls.pop()
        self.switch()

    def switch(self) -> None:
        wanted = self.follower.follows and bool(self.calls) and self.calls[-1].unwatched is None
        if wanted and not self.is_on:
            self.__enter__()  # type: ignore[no-untyped-call]
            self.is_on = True
        elif not wanted and self.is_on and _get_current_function_mode() is self:  # type: ignore[no-untyped-call]
            self.__exit__(None, None, None)
            self.is_on = False
        if not self.calls:
            self.flow.weights.clear()

    def abandon_calls(self) -> None:
        self.calls.clear()
        self.switch()

    def forget_interrupted_calls(self, frame: FrameType) -> None:
        """PyTorch runs no hook after a KeyboardInterrupt."""
        if self.calls and not is_called_from(frame, self.calls[0].frame):
            self.abandon_calls()


class Follower:
    """Links the tensors of one trace. `follows` is off where watching the operators would change what is computed.
    Without `on_failure`, what cannot be recorded raises."""

    def __init__(self, follows: bool = True, on_failure: Callable[[Exception], None] | None = None) -> None:
        self.follows, self.on_failure = follows, on_failure
        names = os.environ.get("KERNELSCOPE_NAMES", "")
        self.is_chosen: Callable[[str], bool] = functools.cache(functools.partial(_core.matches_globs, names))
        self.begin_anew()

    def begin_anew(self) -> None:
        self.threads = threading.local()
        # Inputs are counted back from the latest of their name, so no other thread may record in between.
        self.lock = threading.RLock()
        self.occurrences: dict[str, int] = {}
        self.recorded = 0

    def fail(self, problem: Exception) -> None:
        if self.on_failure is None:
            raise problem
        self.on_failure(problem)

    @property
    def watcher(self) -> Watcher:
        if not hasattr(self.threads, "watcher"):
            self.threads.watcher = Watcher(self)
        watcher: Watcher = self.threads.watcher
        return watcher

    def record(
        self,
        name: str,
        tensor: torch.Tensor,
        origin: Origin,
        lineage: Lineage,
        store: Callable[[Lineage], None],
        in_encoder: bool = False,
    ) -> None:
        """Calls `store` with the edges added. What is computed from the tensor later has it as an input."""
        is_model_input = lineage.op == "input"
        if not is_model_input and not self.is_chosen(name):
            return
        with self.lock:
            inputs = sorted(origin.inputs) if origin.known else []
            links = [(each.name, self.occurrences[each.name] - each.occurrence) for each in inputs]
            store(lineage._replace(inputs=links, weights=lineage.weights or sorted(origin.weights)))
            self.occurrences[name] = self.occurrences.get(name, 0) + 1
            self.recorded += 1
            traced = Traced(self.recorded, name, self.occurrences[name], is_model_input, in_encoder)
        self.watcher.flow.assign(tensor, Origin(frozenset([traced])))


def record_in_model(name: str, tensor: object, lineage: Lineage, store: Callable[[Lineage], None]) -> None:
    """A trace point of the user's own gets its edges like any other, if it is inside a model and names none."""
    watcher = _get_current_function_mode()  # type: ignore[no-untyped-call]
    if not isinstance(watcher, Watcher) or not isinstance(tensor, torch.Tensor) or lineage.inputs:
        store(lineage)
        return
    with torch._C.DisableTorchFunction():
        watcher.follower.record(name, tensor, watcher.flow.origin_of(tensor), lineage, store)
