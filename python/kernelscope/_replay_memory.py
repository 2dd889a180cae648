"""What a replay knows of each piece of the reference's memory: where its values come from, and their noise.

It is kept by storage and not by tensor, so views and writes in place need no care of their own.
"""

import dataclasses
import enum
import weakref
from collections.abc import Iterable, Mapping
from typing import NamedTuple

import torch
from torch import Tensor

from ._names import own_tensors
from ._replay_formats import F64, Format, coarsest


class Level(enum.IntEnum):
    # From constants, integers and buffers, as rotary angles are. Engines compute these in f32.
    TABLE = 0
    PARAMETER = 1
    ACTIVATION = 2


class Mark(enum.IntFlag):
    NONE = 0
    # It depends on a choice such as top-k, or holds rows that such a choice picked.
    CHOSEN = enum.auto()
    GATHERED = enum.auto()
    # Tokens have been mixed since an open near-tie, so any row may depend on it.
    TIES_SPREAD = enum.auto()
    RANDOM = enum.auto()
    # A product with weights went in whose format, or whose scales, nobody has stated.
    MAY_BE_QUANTISED = enum.auto()
    DECLARED = enum.auto()


@dataclasses.dataclass(eq=False)
class Tie:
    """For each row of a choice, whether the run may rightly have chosen otherwise."""

    rows: Tensor


class Origin(NamedTuple):
    """All that went into some values since the last comparisons."""

    level: Level = Level.TABLE
    # A bit for each operation.
    operations: int = 0
    # The positions of those comparisons.
    steps: frozenset[int] = frozenset()
    weights: frozenset[str] = frozenset()
    ties: frozenset[Tie] = frozenset()
    marks: int = Mark.NONE
    # The coarsest format that it was computed in, and that any operand had.
    arithmetic: Format = F64
    operands: Format = F64


CONSTANT = Origin()


def merged(origins: Iterable[Origin]) -> Origin:
    result = CONSTANT
    for other in origins:
        if result is CONSTANT:
            result = other
        elif other is not CONSTANT and other is not result:
            result = Origin(
                max(result.level, other.level),
                result.operations | other.operations,
                result.steps | other.steps,
                result.weights | other.weights,
                result.ties | other.ties,
                result.marks | other.marks,
                coarsest(result.arithmetic, other.arithmetic),
                coarsest(result.operands, other.operands),
            )
    return result


@dataclasses.dataclass(slots=True)
class Memory:
    origin: Origin
    # Tensors whose storages hold what right implementations might have in this one. None if it has no noise yet.
    shadows: tuple[Tensor, ...] = ()
    # The address of the run's tensor whose values it was last given.
    followed: int | None = None


def has_storage(tensor: Tensor) -> bool:
    return tensor.layout == torch.strided and not tensor.is_nested and not hasattr(tensor, "__tensor_flatten__")


def fills_storage(tensor: Tensor) -> bool:
    return tensor.numel() * tensor.element_size() == tensor.untyped_storage().nbytes()


def view_like(tensor: Tensor, shadow: Tensor) -> Tensor:
    """The elements of the shadow's storage that the tensor has of its own."""
    if shadow.dtype == tensor.dtype and not shadow.is_conj():
        view = shadow.as_strided(tensor.shape, tensor.stride(), tensor.storage_offset())
    else:
        view = tensor.new_empty(0).set_(
            shadow.untyped_storage(), tensor.storage_offset(), tensor.shape, tensor.stride()
        )
    return view.conj() if tensor.is_conj() else view


def copy_of_storage(tensor: Tensor) -> Tensor:
    count = tensor.untyped_storage().nbytes() // tensor.element_size()
    return tensor.detach().as_strided((count,), (1,), 0).clone()


class Weight(NamedTuple):
    name: str
    first_byte: int
    origin: Origin


class Memories:
    """It keeps no tensor of the reference alive."""

    def __init__(self, modules: Mapping[str, torch.nn.Module]) -> None:
        self.known: weakref.WeakKeyDictionary[torch.UntypedStorage, Memory] = weakref.WeakKeyDictionary()
        self.weights: weakref.WeakKeyDictionary[torch.UntypedStorage, list[Weight]] = weakref.WeakKeyDictionary()
        self.matrices: set[str] = set()
        # The innermost module that is running. It tells tied weights apart.
        self.module_name = ""
        for module_name, module in modules.items():
            for name, tensor in own_tensors(module_name, module):
                if has_storage(tensor) and (tensor.is_floating_point() or tensor.is_complex()):
                    self.add_weight(name, tensor)

    def add_weight(self, name: str, tensor: Tensor) -> None:
        is_parameter = isinstance(tensor, torch.nn.Parameter)
        if is_parameter and tensor.ndim > 1:
            self.matrices.add(name)
        origin = Origin(Level.PARAMETER if is_parameter else Level.TABLE, weights=frozenset([name]))
        first_byte = int(tensor.storage_offset()) * tensor.element_size()
        self.weights.setdefault(tensor.untyped_storage(), []).append(Weight(name, first_byte, origin))

    def of(self, tensor: Tensor) -> Memory:
        if not has_storage(tensor):
            return Memory(CONSTANT)
        storage = tensor.untyped_storage()
        if (memory := self.known.get(storage)) is not None:
            return memory
        first_byte = tensor.storage_offset() * tensor.element_size()
        before = [weight for weight in self.weights.get(storage, ()) if weight.first_byte <= first_byte]
        if not before:
            return Memory(CONSTANT)
        weight = max(before, key=lambda each: (each.first_byte, each.name.startswith(f"{self.module_name}.")))
        return Memory(weight.origin)

    def assign(self, tensor: Tensor, memory: Memory) -> None:
        if has_storage(tensor):
            self.known[tensor.untyped_storage()] = memory
