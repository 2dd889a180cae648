"""A live run, which takes turns with the reference so that only a few of its tensors are held at a time.

The run stays on the caller's thread, with its autocast, streams and modes. The reference gets a thread of its own. Only
one of the two is ever running.
"""

import contextlib
import dataclasses
import functools
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only

from ._compiled import call_later, callable_later, in_compiled_code, recompiling
from ._from_torch import dense, local_part
from ._names import input_name, is_script, output_name, tensors_in
from ._precision import precision_of, uses_tf32
from ._replay_formats import arithmetic_of, find_format
from ._replay_noise import is_inexact
from ._replay_precision import Precision, formats_of_namesakes
from ._replay_run import Counterpart, Gradient, Point

Modules = Mapping[str, torch.nn.Module]


class AbandonedError(BaseException):
    """Ends the reference's thread once the run has failed."""


class Turns:
    def __init__(self, follow: Callable[[], None]) -> None:
        self.of_run, self.of_reference = threading.Semaphore(0), threading.Semaphore(0)
        self.reference_ended = self.run_ended = self.run_failed = False
        self.error: BaseException | None = None
        self.caller = threading.get_ident()
        self.thread = threading.Thread(target=self.work, args=(follow,), name="kernelscope-reference", daemon=True)

    def work(self, follow: Callable[[], None]) -> None:
        try:
            self.wait_for_turn()
            follow()
        except BaseException as error:  # The caller's thread raises it.
            self.error = error
        finally:
            self.reference_ended = True
            self.of_run.release()

    def wait_for_turn(self) -> None:
        self.of_reference.acquire()
        if self.run_failed:
            raise AbandonedError

    def let_run_go_on(self) -> None:
        self.of_run.release()
        self.wait_for_turn()

    def let_reference_go_on(self) -> None:
        if not self.reference_ended:
            self.of_reference.release()
            self.of_run.acquire()

    @contextlib.contextmanager
    def taken(self) -> Iterator[None]:
        """Goes around the run."""
        self.thread.start()
        try:
            yield
            self.run_ended = True
            self.let_reference_go_on()
        finally:
            self.run_failed = not self.reference_ended
            self.of_reference.release()
            self.thread.join()
        if self.error is not None:
            raise self.error


@dataclasses.dataclass(eq=False)
class Event:
    """A module of the run begins or ends."""

    serial: int
    module_name: str
    is_output: bool
    tensors: dict[str, Tensor]
    gradients: dict[str, Gradient]
    precision: Precision


@dataclasses.dataclass
class OpenCall:
    """A call of the reference that the run makes too."""

    module_name: str
    first_serial: int
    precision: Precision


def fits(theirs: Tensor, own: Tensor) -> bool:
    """Whether the two differ at most in axes of length one, or in whether their leading axes are merged."""
    if is_inexact(theirs) != is_inexact(own) or theirs.numel() != own.numel():
        return False
    first, second = ([length for length in each.shape if length != 1] for each in (theirs, own))
    return first == second or (first[-1] == second[-1] and min(len(first), len(second)) == 2)


def joined(first: Precision, second: Precision) -> Precision:
    return first.allowing(second.arithmetic).allowing(second.products)


def is_compiled(module: torch.nn.Module) -> bool:
    compiled_in_place = getattr(module, "_compiled_call_impl", None) is not None
    return compiled_in_place or "_orig_mod" in module._modules or hasattr(module.forward, "_torchdynamo_orig_callable")


def with_aliases(value: Any) -> Any:
    """Each tensor gets a node of its own in the graph, whose hook sees only the gradient that passes this place."""
    return tree_map_only(Tensor, lambda each: each.view_as(each) if each.requires_grad else each, value)


def keep_gradient(slot: Gradient, gradient: Tensor | None) -> None:
    slot.values = None if gradient is None else dense(gradient).clone()


class LiveRun:
    """Modules pair by name, and their calls in turn within the call that holds them."""

    def __init__(self, reference: Modules, run: Modules, gradients: bool) -> None:
        self.modules = {name: module for name, module in run.items() if name in reference and not is_script(module)}
        self.leaves = {name for name in self.modules if name and not (run[name]._modules and reference[name]._modules)}
        self.formats = formats_of_namesakes(reference, run)
        self.gradients = gradients
        self.serial = self.last_taken = 0
        self.pending: list[Event] = []
        self.calls: list[OpenCall | None] = []
        self.coarsest = Precision()
        self.other_shapes: list[tuple[str, torch.Size, torch.Size]] = []
        self.key = callable_later(self)
        self.is_listening = False

    @contextlib.contextmanager
    def beside(self, run: torch.nn.Module, follow: Callable[[], None]) -> Iterator[None]:
        """Calls `follow` in turns with the block, which calls the run."""
        self.turns = Turns(follow)
        self.stream = torch.cuda.current_stream() if torch.cuda.is_initialized() else None  # type: ignore[no-untyped-call]
        with contextlib.ExitStack() as stack:
            if any(map(is_compiled, run.modules())):
                stack.enter_context(recompiling(len(self.modules)))
            for name, module in self.modules.items():
                tf32 = uses_tf32(module)
                before, after = functools.partial(self.before, name, tf32), functools.partial(self.after, name, tf32)
                stack.enter_context(module.register_forward_pre_hook(before, with_kwargs=True))
                stack.enter_context(module.register_forward_hook(after))
            stack.enter_context(self.turns.taken())
            self.is_listening = True
            stack.callback(setattr, self, "is_listening", False)
            yield

    def is_run(self) -> bool:
        """The two models may share modules."""
        return in_compiled_code() or threading.get_ident() == self.turns.caller

    def before(self, name: str, tf32: bool, module: torch.nn.Module, args: Any, kwargs: Any) -> Any:
        if not self.is_run():
            return None
        is_aliased = self.gradients and name in self.leaves
        if is_aliased:
            args, kwargs = with_aliases((args, kwargs))
        self.show(name, False, tensors_in(input_name(name), args) + tensors_in(input_name(name), kwargs), tf32)
        return (args, kwargs) if is_aliased else None

    def after(self, name: str, tf32: bool, module: torch.nn.Module, args: Any, output: Any) -> Any:
        if not self.is_run():
            return None
        if self.gradients:
            output = with_aliases(output)
        self.show(name, True, tensors_in(output_name(name), output), tf32)
        return output

    def show(self, module_name: str, is_output: bool, tensors: list[tuple[str, Tensor]], tf32: bool) -> None:
        names, values = [name for name, _ in tensors], [tensor for _, tensor in tensors]
        hidden = [precision_of(tensor, tf32) for tensor in values]
        if in_compiled_code():
            call_later(self.key, "take_turn", values, (module_name, is_output, names, hidden))
        else:
            self.take_turn(values, module_name, is_output, names, hidden)

    def take_turn(
        self, values: list[Tensor], module_name: str, is_output: bool, names: list[str], hidden: list[str]
    ) -> None:
        if not self.is_listening or self.turns.reference_ended:
            return
        precision = Precision()
        for form in (*(arithmetic_of(each.dtype) for each in values), *map(find_format, hidden)):
            precision = precision.allowing(form)
        self.coarsest = joined(self.coarsest, precision)
        self.serial += 1
        tensors = {name: dense(local_part(each)) for name, each in zip(names, values, strict=True) if not each.is_meta}
        event = Event(self.serial, module_name, is_output, tensors, {}, precision)
        for name, tensor in zip(names, values, strict=True):
            if self.gradients and tensor.requires_grad and (is_output or module_name in self.leaves):
                event.gradients[name] = Gradient()
                tensor.register_hook(functools.partial(keep_gradient, event.gradients[name]))  # type: ignore[no-untyped-call]
        if self.stream is not None and torch.cuda.current_stream() != self.stream:
            torch.cuda.current_stream().synchronize()
        self.pending.append(event)
        self.turns.let_reference_go_on()
        # The run may now write to its tensors.
        if self.pending and self.pending[-1] is event:
            event.tensors = {name: tensor.clone() for name, tensor in tensors.items()}

    def events(self, after: int) -> Iterator[Event]:
        """Those that have not been taken. The run goes on only when the next is asked for."""
        while True:
            event = next((event for event in self.pending if event.serial > after), None)
            if event is not None:
                after = event.serial
                yield event
            elif self.turns.run_ended:
                return
            else:
                self.turns.let_run_go_on()

    def find(self, module_name: str, is_output: bool) -> Event | None:
        """It is looked for until the run leaves a call that the reference is still in."""
        open_calls = [call for call in self.calls if call is not None]
        for event in self.events(open_calls[-1].first_serial if open_calls else 0):
            if event.module_name == module_name and event.is_output == is_output:
                return event
            if event.is_output and any(call.module_name == event.module_name for call in open_calls):
                break
        return None

    def take(self, event: Event, points: Sequence[Point]) -> dict[str, Counterpart]:
        self.pending.remove(event)
        self.last_taken = max(self.last_taken, event.serial)
        found = {}
        for name, stored_name, own in points:
            theirs = event.tensors.get(name)
            if theirs is not None and fits(theirs, own):
                found[name] = Counterpart(theirs.reshape(own.shape), stored_name, gradient=event.gradients.get(name))
            elif theirs is not None and event.is_output and not event.module_name:
                found[name] = Counterpart(theirs, stored_name)
            elif theirs is not None and name == event.module_name:
                self.other_shapes.append((stored_name, own.shape, theirs.shape))
        return found

    def inputs(self, module_name: str, points: Sequence[Point]) -> Mapping[str, Counterpart]:
        event = self.find(module_name, False) if module_name in self.modules else None
        is_leaf, first = module_name in self.leaves, input_name(module_name)
        # With an input of another shape, the run uses the module for something else.
        if event and is_leaf and points and points[0].name == first and first in event.tensors:
            event = event if fits(event.tensors[first], points[0].tensor) else None
        if event is None:
            self.calls.append(None)
            return {}
        self.calls.append(OpenCall(module_name, event.serial, event.precision))
        found = self.take(event, points)
        # A norm that is also given the residual does the sum itself, so its first input is another tensor.
        if is_leaf and set(event.tensors) == {point.name for point in points}:
            return found
        # Masks differ with the kernel, and the other inputs of a parent reach a leaf.
        return {name: each for name, each in found.items() if module_name and each.values.dtype == torch.int64}

    def outputs(self, module_name: str, points: Sequence[Point]) -> Mapping[str, Counterpart]:
        call = self.calls[-1]
        event = self.find(module_name, True) if call else None
        self.calls.pop()
        if call is None or event is None:
            return {}
        found = self.take(event, points)
        self.pending = [each for each in self.pending if not call.first_serial < each.serial < event.serial]
        if outer := next((each for each in reversed(self.calls) if each is not None), None):
            outer.precision = joined(outer.precision, event.precision)
        if module_name in found and len(points) == 1:
            found[module_name] = with_residual(found[module_name], event, points[0].tensor)
        return found

    def next_event(self) -> Event | None:
        return next(self.events(self.last_taken), None)

    def precision(self) -> Precision:
        call, event = next((each for each in reversed(self.calls) if each is not None), None), self.next_event()
        if call is None or event is None:
            return self.coarsest
        precision = joined(call.precision, event.precision)
        return precision if precision.arithmetic is not Precision().arithmetic else joined(precision, self.coarsest)

    def next_name(self) -> None:
        return None

    def integers(self) -> list[Tensor]:
        event = self.next_event()
        tensors = event.tensors.values() if event else ()
        return [each for each in tensors if not is_inexact(each) and each.dtype != torch.bool]


def with_residual(found: Counterpart, event: Event, own: Tensor) -> Counterpart:
    """A block that leaves its last sum to the next norm returns the two terms."""
    second = event.tensors.get(f"{event.module_name}:1")
    if second is None or not fits(second, own) or not own.is_floating_point():
        return found
    total = found.values + second.reshape(own.shape)
    first_distance, total_distance = ((each.to(own) - own).norm() for each in (found.values, total))
    return found._replace(values=total, gradient=None) if total_distance < first_distance else found
