"""Runs the reference, and makes it follow the run wherever one of its modules begins or ends."""

import collections
import contextlib
import functools
import threading
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_map_only

from ._core import Error
from ._names import input_name, is_script, output_name, positional_parameters, tensors_in
from ._replay_formats import F32, Format, coarsest, parse_format
from ._replay_live import with_aliases
from ._replay_memory import Level, Mark, Memories, Memory, Origin, has_storage
from ._replay_noise import is_inexact
from ._replay_padding import padding_of_call
from ._replay_precision import Declarations, Precision
from ._replay_run import Counterpart, Gradient, Point, Run
from ._replay_seams import Options, RunWeights
from ._replay_shadows import Shadows
from ._replay_steps import Call, Steps

# Rows that are further apart than this share of their size belong to different tokens.
MOST_ROW_DISTANCE = 0.5
# Each sample of the noise costs one more pass of the reference. A weight's gradient is a sum over only the tokens, so
# its noise has fewer causes, and takes more draws to show.
SAMPLES, SAMPLES_WITH_GRADIENTS = 2, 4


class PlainAttention(TorchFunctionMode):
    """Steers attention to the operators whose noise is known, and that need little memory.

    Under any such mode, PyTorch's own layers leave the one fused operator that they would use. On a GPU, the fused
    attention for f32 knows no groups of heads, and the fallback would hold all scores at once.
    """

    def __torch_function__(self, function: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if function is torch.nn.functional.scaled_dot_product_attention and kwargs.get("enable_gqa") and len(args) > 2:
            query, *others = args[:3]
            others = [each.repeat_interleave(query.shape[-3] // each.shape[-3], -3) for each in others]
            args, kwargs = (query, *others, *args[3:]), {**kwargs, "enable_gqa": False}
        return function(*args, **kwargs)


@contextlib.contextmanager
def plain_state(gradients: bool) -> Iterator[None]:
    """Whatever the caller has set up is meant for the run."""
    with contextlib.ExitStack() as stack:
        stack.enter_context(torch.inference_mode(False))
        stack.enter_context(torch.set_grad_enabled(gradients))
        for device in ("cpu", "cuda"):
            if torch.is_autocast_enabled(device):
                stack.enter_context(torch.autocast(device, enabled=False))
        yield


@contextlib.contextmanager
def unwatched() -> Iterator[None]:
    """For the replay's own operations."""
    with torch._C._DisableTorchDispatch(), torch._C.DisableTorchFunction(), torch.no_grad():
        yield


def are_same_rows(own: Tensor, found: Counterpart) -> bool:
    if found.values.shape != own.shape or not is_inexact(own) or own.ndim == 0:
        return found.values.shape == own.shape
    distances = (found.values.to(own) - own).norm(dim=-1)
    return bool((distances <= MOST_ROW_DISTANCE * own.norm(dim=-1)).all())


def with_replacements(value: Any, replacements: Mapping[int, Tensor]) -> Any:
    return tree_map_only(Tensor, lambda each: replacements.get(id(each), each), value) if replacements else value


class Session:
    def __init__(self, modules: Mapping[str, torch.nn.Module], run: Run, weights: RunWeights, options: Options) -> None:
        self.modules, self.run, self.gradients = modules, run, options.gradients
        self.declarations = Declarations(options.precision)
        self.formats = {
            **run.formats,
            **{name: parse_format(form) for name, form in weights.formats.items()},
        }
        self.memories = Memories(modules)
        samples = SAMPLES_WITH_GRADIENTS if options.gradients else SAMPLES
        # A run that holds its weights in full may quantise them as it goes.
        from_run = frozenset(name for name in weights.values if self.formats.get(name, F32).is_quantised)
        formats = functools.cache(self.weight_format)
        self.shadows = Shadows(self.memories, self.precision, run.integers, formats, from_run, samples)
        self.steps = Steps(self.shadows, weights.faults, options.on_step)
        self.calls: list[Call] = []
        self.occurrences: collections.Counter[str] = collections.Counter()
        self.current: Precision | None = None
        self.thread = 0
        self.is_backward = False
        self.root_padding: Tensor | None = None

    def precision(self) -> Precision:
        if self.current is None:
            names = [self.memories.module_name or "output", *filter(None, [self.run.next_name()])]
            self.current = self.declarations.applied(self.run.precision(), *names)
        return self.current

    def weight_format(self, name: str) -> Format | None:
        """What is declared for a module holds for its weights, wherever they are read."""
        declared = self.declarations.applied(Precision(), name.rpartition(".")[0] or "output").weights
        is_matrix = declared.is_quantised and name in self.memories.matrices
        return coarsest(declared, self.formats.get(name)) if is_matrix else self.formats.get(name)

    @contextlib.contextmanager
    def hooked(self) -> Iterator[None]:
        with contextlib.ExitStack() as stack:
            for name, module in self.modules.items():
                if not is_script(module):
                    before = functools.partial(self.before, name, positional_parameters(module))
                    stack.enter_context(module.register_forward_pre_hook(before, with_kwargs=True))
                    stack.enter_context(module.register_forward_hook(functools.partial(self.after, name)))
            yield

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        self.thread = threading.get_ident()
        with plain_state(self.gradients), PlainAttention(), self.shadows.watching():
            yield

    def forward(self, args: Sequence[Any], kwargs: Mapping[str, Any], inputs: Sequence[Tensor]) -> Any:
        """`inputs` are all the tensors in the arguments. They are the replay's own copies."""
        for tensor in inputs:
            if is_inexact(tensor):
                self.memories.assign(tensor, Memory(Origin(Level.ACTIVATION)))
        with self.watching():
            return self.modules[""](*args, **kwargs)

    def points(self, tensors: list[tuple[str, Tensor]]) -> list[Point]:
        points = []
        for name, tensor in tensors:
            self.occurrences[name] += 1
            count = self.occurrences[name]
            if has_storage(tensor):
                points.append(Point(name, name if count == 1 else f"{name}#{count}", tensor))
        return points

    def is_reference(self) -> bool:
        """The two models may share modules."""
        if threading.get_ident() != self.thread:
            return False
        if self.is_backward:
            raise Error("replay: the reference recomputes its activations; turn its gradient checkpointing off")
        return True

    def before(self, name: str, parameters: Sequence[str], module: torch.nn.Module, args: Any, kwargs: Any) -> Any:
        if not self.is_reference():
            return None
        outer = self.calls[-1] if self.calls else None
        if self.gradients and name in self.run.leaves:
            args, kwargs = with_aliases((args, kwargs))
        with unwatched():
            named = {**dict(zip(parameters, args, strict=False)), **kwargs}
            call = Call(name, module, args, kwargs, padding_of_call(named, outer.padding if outer else None))
            points = self.points(tensors_in(input_name(name), args) + tensors_in(input_name(name), kwargs))
            origins = (self.memories.of(point.tensor).origin for point in points if is_inexact(point.tensor))
            call.has_gathered_rows = any(origin.marks & Mark.GATHERED for origin in origins)
            self.precision()  # Finding it out lets a live run go on, which it must not while its tensors are in use.
            found = self.run.inputs(name, points)
            if call.has_gathered_rows and found:
                pairs = [(point.tensor, found[point.name]) for point in points if point.name in found]
                call.has_same_rows = all(are_same_rows(*pair) for pair in pairs)
            if outer is not None:
                # What an input holds was computed by the module that calls this one.
                owner = Call(outer.name, outer.module, outer.args, outer.kwargs, call.padding, call.has_gathered_rows)
                found = {} if call.has_same_rows is False else found
                args, kwargs = with_replacements((args, kwargs), self.visit(points, found, owner, call, False))
        call.args, call.kwargs = args, kwargs
        self.calls.append(call)
        self.memories.module_name, self.current = name, None
        return args, kwargs

    def after(self, name: str, module: torch.nn.Module, args: Any, output: Any) -> Any:
        if not self.is_reference():
            return None
        if self.gradients:
            output = with_aliases(output)
        call = self.calls[-1]
        with unwatched():
            points = self.points(tensors_in(output_name(name), output))
            self.precision()
            found = self.run.outputs(name, points)
            if call.has_gathered_rows and not call.has_same_rows:
                unverified = [each for each in points if each.name in found and call.has_same_rows is None]
                found = {name: found[name] for name, _, own in unverified if are_same_rows(own, found[name])}
            output = with_replacements(output, self.visit(points, found, call, call, True))
        self.calls.pop()
        self.root_padding = call.padding
        self.memories.module_name, self.current = self.calls[-1].name if self.calls else "", None
        return output

    def visit(
        self, points: Sequence[Point], found: Mapping[str, Counterpart], owner: Call, call: Call, is_output: bool
    ) -> dict[int, Tensor]:
        """Returns the tensors that could not be changed in place, by the id of those that they replace."""
        replacements: dict[int, Tensor] = {}
        kind = type(owner.module).__name__
        for point in points:
            if point.name not in found or point.tensor.numel() == 0:
                self.steps.pass_over(point, is_output)
                continue
            counterpart = found[point.name]
            tensor = self.steps.follow(point, counterpart, owner, kind if is_output else f"code in {kind}")
            if tensor is not point.tensor:
                replacements[id(point.tensor)] = tensor
            if counterpart.gradient is not None and tensor.requires_grad:
                light = Call(call.name, call.module, (), {}, call.padding, call.has_gathered_rows)
                op = f"backward of {'what reads ' if is_output else ''}{type(call.module).__name__}"
                names = (f"{point.name}:grad", f"{point.name}:grad{point.stored_name.removeprefix(point.name)}")
                tensor.register_hook(functools.partial(self.follow_gradient, names, counterpart.gradient, light, op))  # type: ignore[no-untyped-call]
        return replacements

    def follow_gradient(
        self, names: tuple[str, str], slot: Gradient, call: Call, op: str, own: Tensor | None
    ) -> Tensor | None:
        theirs, slot.values = slot.values, None
        if own is None or theirs is None or not has_storage(own):
            return None
        with unwatched():
            found = Counterpart(theirs.reshape(own.shape), names[1])
            # A sum hands one gradient to both its terms.
            return self.steps.follow(Point(*names, own), found, call, op, is_shared=True)
