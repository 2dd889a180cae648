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


class TokenSequence(NamedTuple):
    """An encoder and its decoder have one each."""

    given: Given
    # Of the names of its arguments.
    prefix: str
    in_encoder: bool

    def is_padded(self, step: Step) -> bool:
        return bool(self.given.mask) and has_padding(step.arguments[self.given.mask])


def argument_lineage(tensor: torch.Tensor, tokens: Tokens | None) -> Lineage:
    if tokens is not None and tensor.shape[: len(tokens.shape)] == tokens.shape and tokens.fit(tensor):
        return Lineage(mask=tokens.mask, positions=tokens.positions)
    return Lineage()


def mask_and_keys(step: Step, given: Given, past: int | torch.Tensor | None) -> tuple[torch.Tensor | None, int]:
    """The mask, if it ends with these tokens, and how many tokens they can attend to."""
    counted = given.shape[-1] + (past if isinstance(past, int) else 0)
    if not given.mask:
        return None, counted
    mask = step.arguments[given.mask]
    is_as_wide_as_a_fixed_cache = isinstance(past, int) and mask.shape[1] != counted
    return None if is_as_wide_as_a_fixed_cache else mask, mask.shape[1]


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

    def sequences_of(self, step: Step) -> list[TokenSequence]:
        sequences = []
        if given := given_tokens(step.arguments):
            sequences.append(TokenSequence(given, "", in_encoder=step.is_encoder or self.has_encoder))
        if self.has_encoder and not step.is_encoder and (given := given_tokens(step.arguments, DECODER)):
            sequences.append(TokenSequence(given, DECODER, in_encoder=False))
        return sequences

    def begin(self, step: Step, source: Source, is_outermost: bool) -> None:
        if is_outermost and self.begins_steps:
            STEPS.begin_call()
        self.end()
        sequences = self.sequences_of(step)
        names = self.argument_names(step, bool(sequences))
        tensors = [named for key, value in step.arguments.items() for named in self.tensors_of(names[key], value)]
        arguments = ArgumentRecorder(self, tensors, source)
        if self.inputs is not Inputs.PADDED_TOKENS or any(each.is_padded(step) for each in sequences):
            for sequence in sequences:
                self.begin_sequence(step, sequence, names, arguments)
        self.record_other_arguments(step, arguments, bool(sequences))
        self.trust_integers(arguments.left)

    def record_other_arguments(self, step: Step, arguments: "ArgumentRecorder", has_tokens: bool) -> None:
        # Beside tokens, other integers are such as their segments.
        takes_integers = self.inputs is Inputs.TOKENS and has_tokens
        for name, tensor in list(arguments.left):
            if self.takes_all or (takes_integers and is_integral(tensor)):
                in_encoder = (step.is_encoder or self.has_encoder) and DECODER not in name
                tokens = self.tokens.encoder if in_encoder else self.tokens.own
                arguments.record(name, argument_lineage(tensor, tokens), in_encoder)

    def trust_integers(self, unrecorded: NamedTensors) -> None:
        """Integers carry no rounding error. Floats may, and the trace does not show how much."""
        flow = self.follower.watcher.flow
        for _, tensor in unrecorded:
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
        self, step: Step, sequence: TokenSequence, names: Mapping[str, str], arguments: "ArgumentRecorder"
    ) -> None:
        """A tensor comes after the mask and the positions that it names."""
        given, prefix, in_encoder = sequence
        past = None
        if self.counts_from_cache:
            past = 0 if in_encoder else step.past
        mask, keys = mask_and_keys(step, given, past)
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
