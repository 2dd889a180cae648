"""Records the tensors of one PyTorch model: what it is given, and which tokens each tensor belongs to."""

import enum
import functools
import threading
from collections.abc import Iterator, Mapping
from types import FrameType
from typing import Any, NamedTuple

import torch

from . import _core
from ._flow import CONSTANT, UNSEEN, Origin
from ._following import Follower
from ._names import input_name, loaded_from, own_modules, own_tensors, setting_of, tensors_in_argument
from ._record import Lineage, record_now
from ._steps import STEPS
from ._tokens import DECODER, Given, Tokens, derived_positions, given_tokens, is_integral

Source = tuple[str, int]
NamedTensors = list[tuple[str, torch.Tensor]]


class Inputs(enum.Enum):
    """Which arguments of the model are recorded."""

    # Its tokens, their mask and their positions, and only if some of them are padding.
    PADDED_TOKENS = enum.auto()
    TOKENS = enum.auto()
    # Arguments that are given by position are named by it.
    ALL_BY_POSITION = enum.auto()
    # The same, but a model that takes tokens has them named by its parameters, however it is called.
    ALL = enum.auto()


class Step(NamedTuple):
    """One call of the model, or of its encoder alone."""

    # By the names of their parameters, with those that are given by position first.
    arguments: Mapping[str, Any]
    by_position: int
    # How many tokens are in the cache, if that is known.
    past: int | torch.Tensor | None
    # Logits are computed for only so many of the last tokens. 0 means all.
    kept: int
    is_encoder: bool


class TokensOfThread(threading.local):
    own: Tokens | None = None
    # Outlasts the step, since `generate` runs the encoder once.
    encoder: Tokens | None = None
    kept: Tokens | None = None
    # The frame of a `forward` that the program called directly. Its modules' calls are all one step.
    joined_call: FrameType | None = None


def has_padding(mask: torch.Tensor) -> bool:
    """Reading the mask would end the capture of a CUDA graph."""
    return (mask.is_cuda and torch.cuda.is_current_stream_capturing()) or not bool(mask.all())


class ModelRecorder:
    """It holds no reference to the model. Each name starts with `prefix`."""

    def __init__(self, model: torch.nn.Module, follower: Follower, inputs: Inputs, prefix: str = "") -> None:
        self.follower, self.inputs, self.prefix = follower, inputs, prefix
        self.takes_all = inputs in (Inputs.ALL, Inputs.ALL_BY_POSITION)
        self.loaded_from = loaded_from(model)
        is_encoder_decoder = setting_of(model, "is_encoder_decoder")
        # Elsewhere a module may count its tokens in secret, so positions that are not given are not known.
        self.counts_from_cache = is_encoder_decoder is not None
        self.has_encoder = is_encoder_decoder is True and hasattr(model, "get_encoder")
        encoder = model.get_encoder() if self.has_encoder else None  # type: ignore[operator]
        self.encoder_name = next((name for name, module in own_modules(model) if name and module is encoder), None)
        self.tokens = TokensOfThread()
        self.begins_steps = True

    def full_name(self, name: str) -> str:
        return ".".join(part for part in (self.prefix, name) if part)

    def weights_under(self, name: str, module: torch.nn.Module) -> Iterator[tuple[str, torch.Tensor]]:
        for path, part in own_modules(module):
            yield from own_tensors(".".join(filter(None, (name, path))), part)

    def store(self, name: str, tensor: torch.Tensor, source: Source, precision: str, lineage: Lineage) -> None:
        try:
            record_now(name, tensor, source, precision=precision, lineage=lineage)
        except _core.Error as refusal:
            self.follower.fail(refusal)

    def record(
        self,
        name: str,
        tensor: torch.Tensor,
        lineage: Lineage,
        source: Source,
        precision: str,
        origin: Origin,
        in_encoder: bool,
    ) -> None:
        """`in_encoder` says where the module is. What the tensor was computed from says more, where that is known: the
        keys of cross-attention belong to the encoder's tokens, and both halves may share their embedding."""
        if origin.known and origin.inputs:
            in_encoder = all(each.in_encoder for each in origin.inputs)
        candidates = (self.tokens.encoder,) if in_encoder else (self.tokens.own, self.tokens.kept)
        tokens = next((each for each in candidates if each and each.fit(tensor)), None)
        if tokens is not None:
            lineage = lineage._replace(mask=tokens.mask, positions="" if tokens.has_keys(tensor) else tokens.positions)
        store = functools.partial(self.store, name, tensor, source, precision)
        self.follower.record(name, tensor, origin, lineage, store, in_encoder)

    def record_input(self, name: str, tensor: torch.Tensor, source: Source, lineage: Lineage, in_encoder: bool) -> None:
        flow = self.follower.watcher.flow
        # An argument may be an earlier output, as the encoder's is. If it was an argument before, its owner may have
        # refilled it since.
        origin = flow.origin_of(tensor)
        if any(each.is_model_input for each in origin.inputs):
            origin = UNSEEN
        in_encoder = in_encoder or any(each.in_encoder for each in origin.inputs)
        store = functools.partial(self.store, name, tensor, source, "")
        self.follower.record(name, tensor, origin, lineage._replace(op="input"), store, in_encoder)

    def begin(self, step: Step, source: Source, is_outermost: bool) -> None:
        if is_outermost and self.begins_steps:
            STEPS.begin_call()
        self.end()
        is_encoder_input = step.is_encoder or self.has_encoder
        sequences = [("", given_tokens(step.arguments), is_encoder_input)]
        if self.has_encoder and not step.is_encoder:
            sequences.append((DECODER, given_tokens(step.arguments, DECODER), False))
        found = [(prefix, given, in_encoder) for prefix, given, in_encoder in sequences if given is not None]
        names = self.argument_names(step, bool(found))
        left = [named for key, value in step.arguments.items() for named in self.tensors_of(names[key], value)]
        is_padded = (has_padding(step.arguments[given.mask]) for _, given, _ in found if given.mask)
        arguments = ArgumentRecorder(self, left, source)
        if self.inputs is not Inputs.PADDED_TOKENS or any(is_padded):
            for prefix, given, in_encoder in found:
                self.begin_sequence(step, given, prefix, in_encoder, names, arguments)
        # Beside tokens, other integers are such as their segments.
        takes_integers = self.inputs is Inputs.TOKENS and bool(found)
        for name, tensor in list(left):
            if self.takes_all or (takes_integers and is_integral(tensor)):
                in_encoder = is_encoder_input and DECODER not in name
                tokens = self.tokens.encoder if in_encoder else self.tokens.own
                lineage = Lineage()
                if tokens is not None and tensor.shape[: len(tokens.shape)] == tokens.shape and tokens.fit(tensor):
                    lineage = Lineage(mask=tokens.mask, positions=tokens.positions)
                arguments.record(name, lineage, in_encoder)
        flow = self.follower.watcher.flow
        for _, tensor in left:
            # Integers carry no rounding error. Floats may, and the trace does not show how much.
            if not tensor.is_floating_point() and not flow.knows(tensor):
                flow.assign(tensor, CONSTANT)

    def end(self) -> None:
        self.tokens.own = self.tokens.kept = self.tokens.joined_call = None

    def tensors_of(self, name: str, argument: object) -> NamedTensors:
        """An argument that holds itself is trouble only where it was to be recorded."""
        try:
            return tensors_in_argument(name, argument)
        except _core.Error as refusal:
            if self.takes_all:
                self.follower.fail(refusal)
            return []

    def argument_names(self, step: Step, takes_tokens: bool) -> dict[str, str]:
        base = input_name(self.prefix)
        names = {key: f"{base}:{key}" for key in step.arguments}
        if self.inputs is Inputs.ALL_BY_POSITION or not takes_tokens:
            for index, key in enumerate(list(step.arguments)[: step.by_position]):
                names[key] = f"{base}:{index}" if index else base
        return names

    def begin_sequence(
        self,
        step: Step,
        given: Given,
        prefix: str,
        in_encoder: bool,
        names: Mapping[str, str],
        arguments: "ArgumentRecorder",
    ) -> None:
        """A tensor comes after the mask and the positions that it names."""
        mask = step.arguments[given.mask] if given.mask else None
        past = (0 if in_encoder else step.past) if self.counts_from_cache else None
        keys = given.shape[-1] + (past if isinstance(past, int) else 0) if mask is None else mask.shape[1]
        if mask is not None and isinstance(past, int) and keys != past + given.shape[-1]:
            mask = None  # It is as wide as a cache of fixed size, so its last columns are not these tokens'.
        mask_name = "" if mask is None else names[given.mask]
        arguments.record(mask_name, Lineage(), in_encoder)

        positions = step.arguments[given.positions] if given.positions else derived_positions(given, mask, past)
        positions_name = names[given.positions] if given.positions else self.full_name(f"{prefix}tokens:positions")
        tokens = Tokens(given.shape, "" if positions is None else positions_name, mask_name, keys)
        lineage = Lineage(mask=tokens.mask, positions=tokens.positions)
        if given.positions:
            arguments.record(positions_name, lineage, in_encoder)
        elif positions is not None:
            self.record_input(positions_name, positions, arguments.source, lineage, in_encoder)
        if given.ids:
            arguments.record(names[given.ids], lineage, in_encoder)
        if in_encoder:
            self.tokens.encoder = tokens
            return
        self.tokens.own = tokens
        if positions is not None and 0 < step.kept < given.shape[-1]:
            name = self.full_name("tokens:kept_positions")
            self.tokens.kept = Tokens((*given.shape[:-1], step.kept), name, mask_name, keys)
            kept = positions[..., -step.kept :]
            self.record_input(name, kept, arguments.source, Lineage(mask=mask_name, positions=name), False)


class ArgumentRecorder:
    """Records each argument of a step once, and says on the first where the model is from."""

    def __init__(self, model: ModelRecorder, left: NamedTensors, source: Source) -> None:
        self.model, self.left, self.source = model, left, source
        self.loaded_from = model.loaded_from

    def record(self, name: str, lineage: Lineage, in_encoder: bool) -> None:
        """Takes the first that is left of that name. An item of the first argument may be named like the second."""
        index = next((index for index, (each, _) in enumerate(self.left) if each == name), None)
        if index is None:
            return
        lineage, self.loaded_from = lineage._replace(model=self.loaded_from), ""
        self.model.record_input(name, self.left.pop(index)[1], self.source, lineage, in_encoder)
