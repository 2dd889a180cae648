"""The arguments that a trace was recorded with. Decode steps are joined into one call over the whole sequence."""

import dataclasses
import re
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from ._core import Error, printable
from ._load import Tensors

# What `record` calls ggml's inputs, and PyTorch's arguments by their position or their parameter.
GGML_TOKENS = "tokens"
ARGUMENT = re.compile(r"input(?::(.+))?")
TOKEN_IDS = ("decoder_input_ids", "input_ids", GGML_TOKENS, "0")
# Each step has these for its own tokens. It has a mask for all tokens so far, and other arguments do not change.
PER_TOKEN = (*TOKEN_IDS, "position_ids", "decoder_position_ids", "token_type_ids", "cache_position")


@dataclasses.dataclass
class Call:
    """`arguments` go by the names of their parameters, or by their position as digits."""

    arguments: dict[str, Tensor] = dataclasses.field(default_factory=dict)
    positions: Tensor | None = None
    step: str | None = None

    @property
    def ids_key(self) -> str | None:
        return next(
            (key for key in TOKEN_IDS if key in self.arguments and not self.arguments[key].is_floating_point()), None
        )

    @property
    def ids(self) -> Tensor:
        return torch.empty(0) if self.ids_key is None else self.arguments[self.ids_key]

    def continues(self, earlier: "Call") -> bool:
        if "decoder_input_ids" in self.arguments and "decoder_input_ids" not in earlier.arguments:
            return True
        if self.positions is None or earlier.positions is None or self.ids_key != earlier.ids_key:
            return False
        is_same_batch = self.ids.shape[:-1] == earlier.ids.shape[:-1]
        return is_same_batch and bool((self.positions[..., 0] == earlier.positions[..., -1] + 1).all())

    def extend(self, later: "Call") -> None:
        is_decoding = self.ids_key == later.ids_key
        for key, value in later.arguments.items():
            is_joined = (
                is_decoding
                and key in PER_TOKEN
                and key in self.arguments
                and (key not in TOKEN_IDS or key == later.ids_key)
            )
            self.arguments[key] = torch.cat([self.arguments[key], value], -1) if is_joined else value
        parts = [each for each in (self.positions if is_decoding else None, later.positions) if each is not None]
        self.positions = torch.cat(parts, -1) if parts else None

    def is_part_of(self, whole: "Call") -> bool:
        """Whether it has the same arguments, but for fewer tokens."""
        if self.arguments.keys() != whole.arguments.keys():
            return False
        pairs = ((value, whole.arguments[key]) for key, value in self.arguments.items())
        return all(
            torch.equal(own, other[..., : own.shape[-1]] if own.ndim and other.ndim else other) for own, other in pairs
        )


def tensor_of(array: Any) -> Tensor:
    """PyTorch takes none of NumPy's narrow floats, and wants 64 bits for an index."""
    is_narrow = array.dtype.kind == "V" or array.dtype.name.startswith(("float8", "bfloat"))
    tensor = torch.tensor(array.astype("float32") if is_narrow else array)
    return tensor.long() if tensor.dtype == torch.int32 else tensor


def first_rank_prefix(trace: Tensors) -> str:
    ranks = {name.partition("/")[0] for name in trace if re.match(r"rank\d+/", name)}
    return f"{min(ranks)}/" if ranks else ""


def argument_key(stored: str) -> str | None:
    """The key in `Call.arguments`, or None for a tensor that is no argument."""
    name = re.sub(r"#\d+$", "", stored)
    if name == GGML_TOKENS:
        return name
    argument = ARGUMENT.fullmatch(name)
    if argument is None:
        return None
    key = argument[1] or "0"
    # The reference runs its own encoder.
    if key.startswith("encoder_outputs"):
        return None
    if ":" in key:
        raise Error(f'replay: "{printable(name)}" is part of a nested argument; call ks.replay with the arguments')
    return key


def positions_of(trace: Tensors, prefix: str, ids_name: str, ids: Tensor) -> Tensor | None:
    # A trace that was written by hand may only have put them side by side.
    beside = ids_name.removeprefix(prefix).replace(GGML_TOKENS, "positions")
    name = prefix + trace.attributes_of(ids_name).get("positions", beside)
    if name == ids_name or name not in trace:
        return None
    return tensor_of(trace[name]).reshape(-1, ids.shape[-1])


def calls_in(trace: Tensors) -> Iterator[Call]:
    prefix = first_rank_prefix(trace)
    call = Call()
    for stored in trace:
        key = argument_key(stored.removeprefix(prefix)) if stored.startswith(prefix) else None
        if key is None:
            continue
        step = trace.attributes_of(stored).get("step")
        if key in call.arguments or (call.arguments and step != call.step):
            yield call
            call = Call()
        value = tensor_of(trace[stored])
        call.arguments[key] = value.reshape(1, -1) if key == GGML_TOKENS else value
        call.step = step
        if key == call.ids_key:
            call.positions = positions_of(trace, prefix, stored, call.ids)
    if call.arguments:
        yield call


def may_be_reordered(call: Call) -> bool:
    """Beam search starts several rows alike, and then moves their caches where no trace shows it."""
    return call.ids.ndim > 1 and len(torch.unique(call.ids, dim=0)) < len(call.ids)


def sequences_in(trace: Tensors) -> list[Call]:
    sequences: list[Call] = []
    for call in calls_in(trace):
        if not sequences or not call.continues(sequences[-1]):
            sequences.append(call)
        elif sequences[-1].ids_key == call.ids_key and may_be_reordered(sequences[-1]):
            raise Error(
                "replay: the run decodes equal rows side by side, as beam search does; record only its first step"
            )
        else:
            sequences[-1].extend(call)
    return sequences


def is_whole(sequence: Call) -> bool:
    """Whether no earlier token is missing, and ggml's batch has no second sequence."""
    if sequence.positions is None:
        return True
    if sequence.ids_key == GGML_TOKENS:
        return torch.equal(sequence.positions[0], torch.arange(sequence.ids.shape[-1]))
    return bool((sequence.positions.amin(-1) == 0).all())


def inputs_of(trace: Tensors, reference: torch.nn.Module) -> tuple[list[Tensor], dict[str, Tensor], int]:
    """The arguments of the longest sequence, and how many others there are that it does not cover."""
    sequences = sequences_in(trace)
    if not sequences:
        raise Error(
            "replay: the trace does not hold the model's inputs; make it with `kernelscope record`, or with inputs=True"
        )
    whole = [each for each in sequences if is_whole(each)]
    if not whole:
        raise Error(
            "replay: the trace holds no sequence from its first token on; record from step 0, with one sequence"
        )
    chosen = max(whole, key=lambda each: each.ids.numel())
    others = sum(not each.is_part_of(chosen) for each in sequences)
    named = dict(chosen.arguments)
    if GGML_TOKENS in named:
        named["input_ids" if hasattr(reference, "main_input_name") else "0"] = named.pop(GGML_TOKENS)
    places = sorted(int(key) for key in named if key.isdecimal())
    if places != list(range(len(places))):
        raise Error("replay: the trace lacks an argument, as that was no tensor; call ks.replay with the arguments")
    return [named.pop(str(place)) for place in places], named, others
