"""What a function of PyTorch reads and writes, and what a trace calls its result."""

import functools
import os
from collections.abc import Iterable
from types import CodeType, FrameType, FunctionType
from typing import Any, NamedTuple

import torch

Arguments = tuple[Any, ...]
Keywords = dict[str, Any]

# These have the same name as a method and as an operator, such as `div` and `/`.
SYNONYMS = {"truediv": "div", "floordiv": "floor_divide", "getitem": "index", "concat": "cat", "concatenate": "cat"}
ARITHMETIC = frozenset(
    ["add", "sub", "mul", "div", "truediv", "floordiv", "mod", "pow", "matmul", "and", "or", "xor", "lshift", "rshift"]
)

# They take a shape, a dtype or a device from their tensors, and no values.
READS_NOTHING = frozenset(
    [
        "zeros_like",
        "ones_like",
        "full_like",
        "rand_like",
        "randn_like",
        "randint_like",
        "new_zeros",
        "new_ones",
        "new_full",
    ]
)
READS_FIRST = frozenset(["to", "type_as", "view_as", "reshape_as", "expand_as"])
ALLOCATES = frozenset(["empty", "empty_like", "empty_strided", "new_empty", "new_empty_strided"])
# In place, these replace all the values of their target, or some of them, without looking at them.
REPLACES = frozenset(["copy", "fill", "zero"])
STORES = frozenset(["setitem", "index_put", "index_copy", "scatter", "masked_scatter", "put"])
# Whether these copy depends on the layout and the dtype, so two right runs would differ in which of them they record.
MOVES = frozenset(
    [
        "to",
        "type",
        "type_as",
        "float",
        "double",
        "half",
        "bfloat16",
        "cpu",
        "cuda",
        "contiguous",
        "clone",
        "reshape",
        "reshape_as",
        "flatten",
    ]
)
# They hand the memory to code that cannot be seen, such as a Triton kernel or NumPy.
EXPOSES = frozenset(["data_ptr", "numpy", "dlpack"])

OWN_FOLDERS = (os.path.dirname(torch.__file__) + os.sep, os.path.dirname(__file__) + os.sep)


class Operator(NamedTuple):
    name: str
    # The arguments that it changes, by position and name.
    targets: tuple[tuple[int, str], ...]
    reads_target: bool
    replaces_target: bool
    allocates: bool
    # Whether its tensors may get values from elsewhere.
    exposes: bool
    # False if it only makes, moves or converts values.
    computes: bool


def plain_name(function_name: str) -> str:
    """`mul` for all of mul, mul_, __mul__, __rmul__ and __imul__."""
    name = function_name.strip("_")
    if name[:1] in "ri" and name[1:] in ARITHMETIC:
        name = name[1:]
    return SYNONYMS.get(name, name)


def registered_targets(function: Any) -> tuple[tuple[int, str], ...]:
    """For an operator of torch.ops, whose schema says what it writes."""
    schema = getattr(getattr(function, "default", function), "_schema", None)
    arguments = enumerate(schema.arguments) if schema else ()
    return tuple((index, each.name) for index, each in arguments if each.alias_info and each.alias_info.is_write)


# Most functions last as long as the program. The limit is for those that do not.
@functools.lru_cache(maxsize=4096)
def operator_of(function: Any) -> Operator:
    function_name = getattr(function, "__name__", "operator").partition(".")[0]
    name = plain_name(function_name)
    is_augmented = function_name.startswith("__i") and function_name[3:-2] in ARITHMETIC
    is_in_place = is_augmented or name == "setitem" or (function_name.endswith("_") and function_name[-2:] != "__")
    is_collective = (getattr(function, "__module__", None) or "").startswith("torch.distributed")
    stores = is_in_place and (name in REPLACES or name in STORES)
    return Operator(
        name=name,
        targets=((0, "self"),) if is_in_place else registered_targets(function),
        reads_target=is_in_place and not stores,
        replaces_target=is_in_place and name in REPLACES,
        allocates=name in ALLOCATES,
        exposes=name in EXPOSES or is_collective,
        computes=not (stores or name in MOVES or name in ALLOCATES or name in READS_NOTHING),
    )


def tensors_among(values: Iterable[Any]) -> list[torch.Tensor]:
    found = []
    for value in values:
        if isinstance(value, torch.Tensor):
            found.append(value)
        elif isinstance(value, tuple | list) and not isinstance(value, torch.Size):
            found += tensors_among(value)
    return found


def written_by(operator: Operator, arguments: Arguments, keywords: Keywords) -> list[torch.Tensor]:
    if not operator.targets and not keywords:
        return []
    targets = [arguments[index] if index < len(arguments) else keywords.get(name) for index, name in operator.targets]
    if keywords.get("inplace") is True:
        targets += arguments[:1]
    return tensors_among([*targets, keywords.get("out")])


def read_by(operator: Operator, arguments: Arguments, keywords: Keywords) -> list[torch.Tensor]:
    if operator.name in READS_NOTHING:
        return []
    if operator.name in READS_FIRST:
        return tensors_among(arguments[:1])
    if not operator.targets and not keywords:
        return tensors_among(arguments)
    skipped = {"out"} if operator.reads_target else {"out", *(part for target in operator.targets for part in target)}
    return tensors_among(value for key, value in (*enumerate(arguments), *keywords.items()) if key not in skipped)


def is_library_code(frame: FrameType) -> bool:
    return frame.f_code.co_filename.startswith(OWN_FOLDERS)


def called_as(frame: FrameType, caller: FrameType) -> str:
    """The caller's name for a function. Unlike its own, that stays the same when the function is patched."""
    # What is called may be an object, such as the module that transformers wraps around some of its functions.
    callee = frame.f_locals.get("self") if frame.f_code.co_name in ("forward", "__call__") else None
    for name in caller.f_code.co_names:
        value = caller.f_globals.get(name)
        if value is not None and (
            value is callee or isinstance(value, FunctionType) and value.__code__ is frame.f_code
        ):
            return name
    return frame.f_code.co_name


def place_of_call(frame: FrameType | None, forward: CodeType | None, end: FrameType) -> tuple[str, tuple[str, int]]:
    """For an operator that is called from `frame`: the function that `forward` called to get there, if any, and the
    source line. The search ends at `forward`, or else at `end`, which called the module."""
    frames = []
    while frame is not None and frame is not end:
        if not is_library_code(frame):
            frames.append(frame)
        if frame.f_code is forward:
            break
        frame = frame.f_back
    if not frames:
        return "", ("", 0)
    source = (frames[0].f_code.co_filename, frames[0].f_lineno)
    # Whether a comprehension has a frame depends on the version of Python.
    frames = [each for each in frames if not each.f_code.co_name.endswith(("comp>", "expr>"))]
    return (called_as(frames[-2], frames[-1]) if len(frames) > 1 else ""), source


def operator_name(module_name: str, function: str, operator: str, counts: dict[str, int]) -> str:
    """`counts` belongs to one call of the module. Counting each function's operators apart, and each kind apart, keeps
    one more operator from renaming all later ones."""
    name = ":".join(part for part in (module_name or "forward", function, operator) if part)
    counts[name] = counts.get(name, 0) + 1
    return name if counts[name] == 1 else f"{name}_{counts[name]}"
