"""Records what one module of a PyTorch model takes and gives, and the operators in its own code."""

import functools
import sys
from types import FrameType
from typing import Any

import torch

from ._compiled import call_later, callable_later, in_compiled_code
from ._core import Error
from ._dtensors import parts_of
from ._flow import UNSEEN, Origin, merged
from ._following import Call, is_called_from
from ._gradients import Gradients
from ._graph_capture import is_capturing_graph
from ._model_recorder import ModelRecorder, Step
from ._names import (
    innermost,
    input_name,
    output_name,
    own_tensors,
    positional_parameters,
    source_of,
    tensors_in,
    tensors_in_argument,
)
from ._operators import Arguments, Keywords, Operator, operator_name, place_of_call, tensors_among
from ._precision import precision_of, uses_tf32
from ._record import Lineage
from ._servers import is_warming_up
from ._tokens import cached_tokens, is_integral, is_stateless

# These leave their fused kernels for other code if they find that operators are being watched.
FUSED_UNLESS_WATCHED = (torch.nn.MultiheadAttention, torch.nn.TransformerEncoder, torch.nn.TransformerEncoderLayer)


class ModuleRecorder:
    """`before` and `after` go around each call of the module. One that is not chosen records nothing of its own."""

    def __init__(
        self,
        name: str,
        module: torch.nn.Module,
        model: ModelRecorder,
        *,
        chosen: bool = True,
        inputs: bool = False,
        gradients: bool = False,
        ops: bool = False,
    ) -> None:
        self.model, self.path, self.name, self.chosen = model, name, model.full_name(name), chosen
        self.is_root, self.is_encoder = not name, name == model.encoder_name
        self.in_encoder = self.is_encoder or name.startswith(f"{model.encoder_name}.")
        self.output_name = f"{self.name}:output" if self.is_root and self.name else output_name(self.name)
        self.op, self.source = type(module).__name__, source_of(module)
        self.parameters = positional_parameters(module) if self.is_root or self.is_encoder else ()
        self.inputs = inputs and chosen and not self.is_root
        self.gradients = Gradients(self.source) if gradients and chosen else None
        # One of PyTorch's own layers is one operator, whose result is the module's.
        is_layer = type(module).__module__.startswith("torch.nn.") and not module._modules
        self.ops = ops and chosen and not is_layer
        # For compiled code, where reading the settings would break the graph.
        self.tf32 = uses_tf32(module)
        self.key = callable_later(self)
        self.active = True

    def __deepcopy__(self, memo: object) -> "ModuleRecorder":
        """A copy of a model shares the hooks of the original, and they do nothing once the trace has ended."""
        return self

    def __getstate__(self) -> dict[str, bool]:
        return {"active": False}

    def before(self, module: torch.nn.Module, arguments: Arguments, keywords: Keywords) -> None:
        if not self.active or is_capturing_graph():
            return
        if in_compiled_code():
            self.before_compiled(arguments, keywords)
            return
        with torch._C.DisableTorchFunction():
            self.enter(module, arguments, keywords, sys._getframe(1))

    def after(self, module: torch.nn.Module, arguments: object, output: object) -> None:
        """`output` is None if the module raised."""
        if not self.active or is_capturing_graph():
            return
        if in_compiled_code():
            self.record_compiled(tensors_in(self.output_name, output) if self.chosen else [], True)
            return
        with torch._C.DisableTorchFunction():
            self.leave(module, output)

    def named_arguments(self, arguments: Arguments, keywords: Keywords) -> Keywords:
        names = [*self.parameters, *(str(index) for index in range(len(self.parameters), len(arguments)))]
        return {**{names[index]: value for index, value in enumerate(arguments)}, **keywords}

    def own_inputs(self, arguments: Arguments, keywords: Keywords) -> list[tuple[str, Any]]:
        name = input_name(self.name)
        return tensors_in(name, arguments) + tensors_in(name, keywords) if self.inputs else []

    def begin(self, named: Keywords, by_position: int, is_outermost: bool) -> None:
        kept = named.get("logits_to_keep")
        past = cached_tokens(named) if self.model.counts_from_cache else None
        step = Step(named, by_position, past, kept if isinstance(kept, int) else 0, self.is_encoder)
        self.model.begin(step, self.source, is_outermost)

    def join(self, frame: FrameType) -> None:
        """Begins the step of a call of `forward` that is under way. Only its tensors of integers are taken for inputs,
        as it may have changed the others."""
        if frame is self.model.tokens.joined_call:
            return
        named = {name: frame.f_locals.get(name) for name in self.parameters}
        with torch._C.DisableTorchFunction():
            for name, value in named.items():
                if tensors_in(name, value) and not is_integral(value):
                    # A container may be a cache, so it stays as an object that cannot be looked into.
                    named[name] = None if isinstance(value, torch.Tensor) else object()
            self.begin(named, len(named), True)
        self.model.tokens.joined_call = frame

    def enter(self, module: torch.nn.Module, arguments: Arguments, keywords: Keywords, frame: FrameType) -> None:
        watcher = self.model.follower.watcher
        if self.is_root:
            watcher.forget_interrupted_calls(frame)
        is_outermost = not watcher.calls
        if is_outermost and is_warming_up():
            return
        if self.is_root or is_outermost:
            watcher.flow.learn_weights(self.model.weights_under(self.name, module))
        if self.is_root or (self.is_encoder and is_outermost):
            self.begin(self.named_arguments(arguments, keywords), len(arguments), is_outermost)
        elif is_outermost and not is_called_from(frame, self.model.tokens.joined_call):
            self.model.end()
        for name, tensor in self.own_inputs(arguments, keywords):
            self.record(name, tensor, "", watcher.flow.origin_of(tensor), uses_tf32(module))

        call = Call(module, frame, functools.partial(own_tensors, self.name, module), None, None)
        if self.ops:
            call.on_operator = functools.partial(self.record_operator, module, frame, {})
        if isinstance(module, FUSED_UNLESS_WATCHED):
            weights = [tensor for _, tensor in self.model.weights_under(self.name, module)]
            call.unwatched = merged(
                map(watcher.flow.origin_of, tensors_among((arguments, *keywords.values(), weights)))
            )
        watcher.enter(call)

    def leave(self, module: torch.nn.Module, output: object) -> None:
        watcher = self.model.follower.watcher
        # A hook that runs before ours may have raised.
        if not watcher.calls or watcher.calls[-1].module is not module:
            return
        call = watcher.calls[-1]
        try:
            outputs = tensors_in(self.output_name, output) if self.chosen else []
            origins = [call.unwatched or watcher.flow.origin_of(tensor) for _, tensor in outputs]
            for (name, tensor), origin in zip(outputs, origins, strict=True):
                precision = self.record(name, tensor, self.op, origin, uses_tf32(module))
                if self.gradients and tensor.requires_grad and torch.is_grad_enabled():
                    self.gradients.await_output(name, tensor, precision)
        finally:
            watcher.leave()

    def record(self, name: str, tensor: torch.Tensor, op: str, origin: Origin, tf32: bool) -> str:
        """Returns the precision that the tensor was computed in."""
        precision = precision_of(tensor, tf32)
        origin = origin if self.model.follower.follows else UNSEEN
        self.model.record(name, tensor, Lineage(op), self.source, precision, origin, self.in_encoder)
        return precision

    def record_operator(
        self,
        module: torch.nn.Module,
        frame: FrameType,
        counts: dict[str, int],
        operator: Operator,
        read: list[torch.Tensor],
        results: list[torch.Tensor],
        caller: FrameType,
    ) -> None:
        """Leaves out what is computed from weights, constants and integers alone. So too a statistic of each row, as in
        a norm: one value has the whole error of the row's largest element, so right runs differ widely in it."""
        if not results or not any(tensor.is_floating_point() or tensor.is_complex() for tensor in read):
            return
        forward = getattr(innermost(module.forward), "__code__", None)
        function, source = place_of_call(caller, forward, frame)
        name = operator_name(self.name, function, operator.name, counts)
        flow = self.model.follower.watcher.flow
        for each, tensor in tensors_in(name, results):
            origin = flow.origin_of(tensor)
            is_statistic = not tensor.is_nested and tensor.ndim > 1 and tensor.shape[-1] == 1
            if (origin.inputs or not origin.known) and tensor.dtype != torch.bool and not is_statistic:
                precision = precision_of(tensor, uses_tf32(module))
                self.model.record(each, tensor, Lineage(operator.name), source, precision, origin, self.in_encoder)

    def before_compiled(self, arguments: Arguments, keywords: Keywords) -> None:
        """Only tensors and constants can cross into a graph, so a cache is not asked for its length."""
        if self.is_root:
            named = self.named_arguments(arguments, keywords)
            found = [item for key, value in named.items() for item in tensors_in_argument(key, value)]
            kept = named.get("logits_to_keep")
            keeps_one = isinstance(kept, int) and kept == 1
            by_position = tuple(named)[: len(arguments)]
            facts = (tuple(name for name, _ in found), by_position, is_stateless(named), 1 if keeps_one else 0)
            call_later(self.key, "begin_from_graph", [tensor for _, tensor in found], facts)
        self.record_compiled(self.own_inputs(arguments, keywords), False)

    def begin_from_graph(
        self, tensors: list[torch.Tensor], names: list[str], by_position: list[str], is_stateless: bool, kept: int
    ) -> None:
        # The names of a container's items start with its own.
        named: Keywords = {key: None for key in by_position}
        for name, tensor in zip(names, tensors, strict=True):
            key, _, rest = name.partition(":")
            if not rest:
                named[key] = tensor
            elif isinstance(named.get(key), dict):
                named[key][rest] = tensor
            else:
                named[key] = {rest: tensor}
        step = Step(named, len(by_position), 0 if is_stateless else None, kept, False)
        self.model.begin(step, self.source, not self.model.follower.watcher.calls)

    def record_compiled(self, tensors: list[tuple[str, Any]], are_outputs: bool) -> None:
        for name, tensor in tensors:
            wants_gradient = are_outputs and self.gradients is not None and tensor.requires_grad
            facts = (name, self.op if are_outputs else "", parts_of(tensor), precision_of(tensor, self.tf32))
            call_later(self.key, "record_from_graph", [tensor], (*facts, wants_gradient and torch.is_grad_enabled()))

    def record_from_graph(
        self, tensors: list[torch.Tensor], name: str, op: str, parts: int, precision: str, wants_gradient: bool
    ) -> None:
        if wants_gradient:
            raise Error(f'trace: the gradient of "{name}" is out of reach inside torch.compile; trace the eager model')
        self.model.record(name, tensors[0], Lineage(op, parts=parts), self.source, precision, UNSEEN, self.in_encoder)
        # The compiler reuses its buffers, unseen.
        self.model.follower.watcher.flow.assign(tensors[0], UNSEEN)
