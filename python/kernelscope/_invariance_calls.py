"""Calls a model again and again from the same start, on all rows of its arguments or on some."""

import contextlib
import copy
import dataclasses
import functools
import numbers
import types
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from . import _core
from ._invariance_triton import watching_triton
from ._invariance_watch import Watch

# These are code and not data: they are neither searched nor copied.
CODE = (torch.nn.Module, type, types.ModuleType, types.FunctionType, types.MethodType)


def members_of(value: object) -> list[tuple[Any, Any]]:
    if isinstance(value, Mapping):
        return list(value.items())
    if isinstance(value, tuple | list):
        return list(zip(getattr(value, "_fields", range(len(value))), value, strict=True))
    if dataclasses.is_dataclass(value) and not hasattr(value, "__dict__"):
        return [(field.name, getattr(value, field.name, None)) for field in dataclasses.fields(value)]
    return list(getattr(value, "__dict__", {}).items())


def leaves_of(name: str, value: object, seen: dict[int, object]) -> Iterator[tuple[str, Any]]:
    """The tensors and the code in a value, also among the attributes of an object such as a cache."""
    if isinstance(value, (Tensor, *CODE)):
        yield name, value
    elif id(value) not in seen:
        seen[id(value)] = value
        for key, member in members_of(value):
            yield from leaves_of(f"{name}.{key}" if name else str(key), member, seen)


def named_tensors(name: str, value: object) -> dict[str, Tensor]:
    return {path: leaf for path, leaf in leaves_of(name, value, {}) if isinstance(leaf, Tensor)}


def other_values(name: str, value: object) -> Iterator[str]:
    """The names of the numbers, texts and arrays in containers. Those in an object, such as a cache, are settings."""
    if isinstance(value, numbers.Number | str | bytes | np.ndarray):
        yield name
    elif isinstance(value, Mapping | tuple | list):
        for key, member in members_of(value):
            yield from other_values(f"{name}.{key}", member)


def owner_of(function: object) -> object:
    """The module of a method such as `generate`, also under functools.partial."""
    if isinstance(function, functools.partial):
        function = function.func
    return getattr(function, "__self__", function)


class Caller:
    def __init__(self, model: Callable[..., Any], args: Any, kwargs: Mapping[str, Any] | None) -> None:
        if not callable(model):
            raise TypeError(f"model is a {type(model).__name__}; expected a module or a function")
        if not isinstance(args, Tensor | tuple | list):
            raise TypeError(f"args is a {type(args).__name__}; expected a tuple. Pass named arguments as kwargs")
        if not isinstance(kwargs, Mapping | None):
            raise TypeError(f"kwargs is a {type(kwargs).__name__}; expected a dict")
        self.model = model
        self.args = (args,) if isinstance(args, Tensor) else tuple(args)
        self.kwargs = dict(kwargs or {})
        tensors = named_tensors("args", self.args) | named_tensors("", self.kwargs)
        with_axes = {name: tensor for name, tensor in tensors.items() if not tensor.is_nested and tensor.ndim > 0}
        self.rows = next((len(tensor) for tensor in with_axes.values()), 0)
        self.batched = {name: tensor for name, tensor in with_axes.items() if len(tensor) == self.rows}

    def copied_arguments(self, rows: Sequence[int] | None) -> tuple[tuple[Any, ...], dict[str, Any]]:
        arguments = (self.args, self.kwargs)
        replacements: dict[int, Any] = {}
        for _, leaf in leaves_of("", arguments, {}):
            if isinstance(leaf, CODE):
                replacements[id(leaf)] = leaf
            elif not leaf.is_leaf:
                replacements[id(leaf)] = leaf.detach().clone().requires_grad_()
        if rows is not None:
            for tensor in self.batched.values():
                replacements[id(tensor)] = tensor.detach()[list(rows)].requires_grad_(tensor.requires_grad)
        try:
            return copy.deepcopy(arguments, replacements)
        except (TypeError, RuntimeError) as error:
            raise _core.Error(
                f"every run needs its own copy of the arguments, and one cannot be copied: {error}. "
                "Bind it to the model with functools.partial"
            ) from error

    def call(self, rows: Sequence[int] | None, watch: Watch | None = None) -> dict[str, Tensor | None]:
        """The outputs by name, with None for each that is no tensor. `rows` is None for the arguments as given."""
        args, kwargs = self.copied_arguments(rows)
        devices = range(torch.cuda.device_count()) if torch.cuda.is_initialized() else ()  # type: ignore[no-untyped-call, unused-ignore]
        with contextlib.ExitStack() as stack:
            stack.enter_context(torch.random.fork_rng(devices))
            if watch:
                if isinstance(owner := owner_of(self.model), torch.nn.Module):
                    watch.learn_names(owner)
                stack.enter_context(watching_triton(watch))
                stack.enter_context(watch)
            returned = self.model(*args, **kwargs)
        return {**named_tensors("output", returned), **dict.fromkeys(other_values("output", returned))}
