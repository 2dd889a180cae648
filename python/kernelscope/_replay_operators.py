"""What each operator of PyTorch's dispatcher does to noise."""

import enum
import functools
from typing import Any, NamedTuple

import torch


class Does(enum.Enum):
    # It gives a view, or only a shape.
    NOTHING = enum.auto()
    # It is written in terms of other operators.
    DELEGATE = enum.auto()
    # Its values do not depend on those of its operands.
    CREATE = enum.auto()
    DRAW = enum.auto()
    # It moves or selects values, and rounds none.
    MOVE = enum.auto()
    LOOK_UP = enum.auto()
    COMPUTE = enum.auto()
    MULTIPLY = enum.auto()
    ATTEND = enum.auto()
    NORMALISE = enum.auto()
    CHOOSE = enum.auto()
    COMPARE = enum.auto()
    # It must not run twice, as a collective must not.
    COMMUNICATE = enum.auto()


MOVING = """clone _to_copy copy cat stack index _unsafe_index index_select gather where masked_fill masked_scatter
masked_select repeat constant_pad_nd reflection_pad1d reflection_pad2d replication_pad1d replication_pad2d roll flip
tril triu neg abs relu clamp clamp_min clamp_max maximum minimum amax amin index_copy scatter slice_scatter
select_scatter fill zero im2col pixel_shuffle slice_backward select_backward threshold_backward"""
MOVES = frozenset(MOVING.split())
GATHERS = frozenset(["index", "_unsafe_index", "index_select", "gather"])
CHOICES = frozenset(["topk", "argmax", "argmin", "max.dim", "min.dim", "sort", "multinomial"])
COMPARISONS = frozenset(["gt", "ge", "lt", "le"])
DROPOUTS = frozenset(["bernoulli", "native_dropout"])
COLLECTIVES = ("c10d", "_c10d_functional", "kernelscope")


class Product(NamedTuple):
    """The places of its operands among the arguments."""

    left: int
    right: int
    bias: int | None = None


PRODUCTS = {
    **dict.fromkeys(("mm", "bmm", "mv", "_grouped_mm", "grouped_mm_fallback"), Product(0, 1)),
    **dict.fromkeys(("addmm", "baddbmm", "addmv"), Product(1, 2, 0)),
    "convolution": Product(0, 1, 2),
}

# In place, these only COMPUTE.
OUT_OF_PLACE = {
    **dict.fromkeys(PRODUCTS, Does.MULTIPLY),
    **dict.fromkeys(COMPARISONS, Does.COMPARE),
    **dict.fromkeys(("_softmax", "_safe_softmax"), Does.NORMALISE),
}


class Operator(NamedTuple):
    name: str
    does: Does
    # The names of its arguments, and the places of those that it writes.
    parameters: tuple[str, ...]
    targets: tuple[int, ...]
    # Whether a mask among its operands only selects values, so that another mask gives a result of the same shape.
    takes_other_masks: bool


def gives_no_values(function: Any, name: str) -> bool:
    is_view = function.is_view or torch.Tag.inplace_view in function.tags
    return is_view or name in ("_unsafe_view", "_local_scalar_dense", "resize")


def draws_numbers(function: Any, name: str) -> bool:
    """Recurrent layers have the tag for the sake of their dropout."""
    return torch.Tag.nondeterministic_seeded in function.tags and "rnn" not in name


def what_its_name_says(name: str, writes: bool) -> Does:
    if name.startswith("new_") or name.endswith("_like"):
        return Does.CREATE
    if name == "embedding":
        return Does.LOOK_UP
    if name in OUT_OF_PLACE and not writes:
        return OUT_OF_PLACE[name]
    return Does.MOVE if name in MOVES else Does.COMPUTE


def what_it_does(function: Any, name: str, writes: bool) -> Does:
    if torch._C._dispatch_has_kernel_for_dispatch_key(function.name(), "CompositeImplicitAutograd"):
        return Does.DELEGATE
    if gives_no_values(function, name):
        return Does.NOTHING
    if function.namespace in COLLECTIVES:
        return Does.COMMUNICATE
    if name.startswith("_scaled_dot_product"):
        return Does.COMPUTE if name.endswith("backward") else Does.ATTEND
    if name in CHOICES or f"{name}.{function._overloadname}" in CHOICES:
        return Does.MOVE if writes else Does.CHOOSE
    if draws_numbers(function, name):
        return Does.DRAW
    return what_its_name_says(name, writes)


@functools.cache
def operator_of(function: Any) -> Operator:
    name = function.overloadpacket.__name__.removesuffix("_")
    arguments = function._schema.arguments
    targets = tuple(at for at, each in enumerate(arguments) if each.alias_info and each.alias_info.is_write)
    takes_other_masks = name in ("where", "masked_fill", "_to_copy") or torch.Tag.pointwise in function.tags
    does = Does.NOTHING if function.namespace == "prim" else what_it_does(function, name, bool(targets))
    return Operator(name, does, tuple(each.name for each in arguments), targets, takes_other_masks)
