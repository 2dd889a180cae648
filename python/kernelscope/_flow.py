"""Follows values through PyTorch's operators, to say which traced tensors and weights each tensor was computed from."""

import collections
import functools
import weakref
from collections.abc import Iterable
from typing import NamedTuple

import torch

from ._operators import Operator

# A cache is computed from the keys of every step so far. To name them all would make a trace grow with the square of
# its steps, so beyond this many inputs only the first and the latest of each name are kept.
MOST_INPUTS = 256
LATEST_OF_A_NAME = 16

SHORT_FORMATS = {"float64": "f64", "float32": "f32", "float16": "f16", "bfloat16": "bf16", "float4_e2m1fn_x2": "fp4"}


class Traced(NamedTuple):
    """A tensor in the trace. These sort in the order of recording."""

    serial: int
    name: str
    # Counts the tensors of this name, from 1.
    occurrence: int
    is_model_input: bool
    in_encoder: bool


class Origin(NamedTuple):
    inputs: frozenset[Traced] = frozenset()
    # Each as NAME=FORMAT.
    weights: frozenset[str] = frozenset()
    # False if it also holds values that came in unseen, as from a C++ extension.
    known: bool = True


CONSTANT = Origin()
UNSEEN = Origin(known=False)
# Of fresh memory. Unlike UNSEEN, which it equals, it gives way to the first write.
UNWRITTEN = Origin(known=False)


def without_old_steps(inputs: frozenset[Traced]) -> frozenset[Traced]:
    by_name = collections.defaultdict(list)
    for traced in sorted(inputs):
        by_name[traced.name].append(traced)
    return frozenset(traced for steps in by_name.values() for traced in (steps[0], *steps[-LATEST_OF_A_NAME:]))


def merged(origins: Iterable[Origin]) -> Origin:
    result = CONSTANT
    for origin in origins:
        if result is CONSTANT:
            result = origin
        elif origin is not result and origin is not CONSTANT:
            result = Origin(
                result.inputs | origin.inputs, result.weights | origin.weights, result.known and origin.known
            )
    if len(result.inputs) > MOST_INPUTS:
        return result._replace(inputs=without_old_steps(result.inputs))
    return result


@functools.cache
def weight_origin(name: str, dtype: torch.dtype, is_parameter: bool) -> Origin:
    """Buffers of other integers hold indices and masks, which say nothing of precision."""
    if not (dtype.is_floating_point or dtype == torch.int8 or (dtype == torch.uint8 and is_parameter)):
        return CONSTANT
    format_name = str(dtype).removeprefix("torch.")
    return Origin(weights=frozenset([f"{name}={SHORT_FORMATS.get(format_name, format_name)}"]))


def memory_of(tensor: torch.Tensor) -> int:
    """The same number for tensors that share their memory."""
    try:
        return int(tensor.untyped_storage()._cdata)
    except RuntimeError:  # Sparse tensors, and those inside vmap.
        return -id(tensor)


def apart_from(tensors: list[torch.Tensor], others: list[torch.Tensor]) -> list[torch.Tensor]:
    """Those that are not views of the others."""
    taken = {memory_of(other) for other in others}
    return [tensor for tensor in tensors if memory_of(tensor) not in taken]


class Entry(weakref.ref[torch.Tensor]):
    __slots__ = ("key", "memory", "origin")
    key: int
    memory: int
    origin: Origin


class Flow:
    """The origins of the live tensors of one thread. It keeps none of them alive."""

    def __init__(self) -> None:
        self.entries: dict[int, Entry] = {}
        self.sharing: dict[int, dict[int, Entry]] = {}
        # By id, while a model runs. Holding the tensor keeps its id from being reused.
        self.weights: dict[int, tuple[str, torch.Tensor]] = {}

    def learn_weights(self, tensors: Iterable[tuple[str, torch.Tensor]]) -> None:
        for name, tensor in tensors:
            self.weights.setdefault(id(tensor), (name, tensor))

    def knows(self, tensor: torch.Tensor) -> bool:
        return id(tensor) in self.entries or id(tensor) in self.weights

    def origin_of(self, tensor: torch.Tensor) -> Origin:
        if (entry := self.entries.get(id(tensor))) is not None:
            return entry.origin
        if (weight := self.weights.get(id(tensor))) is None:
            return UNSEEN
        origin = weight_origin(weight[0], tensor.dtype, isinstance(tensor, torch.nn.Parameter))
        # A buffer may be a cache, and is then written through its views.
        self.assign(tensor, origin)
        return origin

    def assign(self, tensor: torch.Tensor, origin: Origin) -> None:
        entry = self.entries.get(id(tensor))
        if entry is None:
            # PyTorch refuses to swap a parameter that has a weak reference, as it may in `to` and `load_state_dict`.
            if isinstance(tensor, torch.nn.Parameter):
                return
            entry = Entry(tensor, self.forget)
            entry.key, entry.memory = id(tensor), memory_of(tensor)
            self.entries[entry.key] = entry
            self.sharing.setdefault(entry.memory, {})[entry.key] = entry
        entry.origin = origin

    def forget(self, entry: Entry) -> None:
        self.entries.pop(entry.key, None)
        sharing = self.sharing.get(entry.memory, {})
        sharing.pop(entry.key, None)
        if not sharing:
            self.sharing.pop(entry.memory, None)

    def write(self, tensor: torch.Tensor, values: Origin, operator: Operator) -> None:
        """All tensors in the same memory may have changed with it."""
        self.assign(tensor, self.origin_of(tensor))
        fills = not operator.reads_target and bool(values.inputs)
        for entry in list(self.sharing.get(memory_of(tensor), {}).values()):
            is_replaced = (operator.replaces_target and entry.key == id(tensor)) or (
                fills and entry.origin is UNWRITTEN
            )
            entry.origin = values if is_replaced else merged([entry.origin, values])

    def lose(self, tensors: Iterable[torch.Tensor]) -> None:
        """For tensors that code out of sight may write. A weight is taken to be only read."""
        for tensor in tensors:
            if id(tensor) not in self.weights:
                for entry in list(self.sharing.get(memory_of(tensor), {}).values()):
                    entry.origin = entry.origin._replace(known=False)

    def follow(
        self, operator: Operator, read: list[torch.Tensor], written: list[torch.Tensor], results: list[torch.Tensor]
    ) -> None:
        values = UNWRITTEN if operator.allocates else merged([self.origin_of(tensor) for tensor in read])
        for tensor in written:
            self.write(tensor, values, operator)
        for tensor in results:
            # An argument that is handed back, as by `contiguous`, keeps its origin.
            if id(tensor) not in self.entries:
                self.assign(tensor, values)
