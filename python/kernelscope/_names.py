"""What a trace calls the modules of a PyTorch model, and the tensors that they hold, take and give."""

import dataclasses
import os
from collections.abc import Iterator, Mapping
from typing import Any

import torch

from . import _core

# The attributes under which torch.compile, FSDP and activation checkpointing keep the module that they wrap.
WRAPPED = ("_orig_mod", "_fsdp_wrapped_module", "_checkpoint_wrapped_module")
# Containers nest far less than this, unless one holds itself.
DEEPEST = 16


def unwrapped(model: torch.nn.Module) -> torch.nn.Module:
    wrappers = (torch.nn.DataParallel, torch.nn.parallel.DistributedDataParallel)
    while isinstance(model, wrappers) or "_orig_mod" in model._modules:
        model = model.get_submodule("module" if isinstance(model, wrappers) else "_orig_mod")
    return model


def own_modules(model: torch.nn.Module) -> Iterator[tuple[str, torch.nn.Module]]:
    """The modules by the names that they have without wrappers, so that a wrapped run pairs with a plain one."""
    for path, module in unwrapped(model).named_modules():
        if not any(attribute in module._modules for attribute in WRAPPED):
            yield ".".join(part for part in path.split(".") if part not in WRAPPED), module


def is_script(module: torch.nn.Module) -> bool:
    return isinstance(module, getattr(torch.jit, "ScriptModule", ()))


def own_tensors(name: str, module: torch.nn.Module) -> Iterator[tuple[str, torch.Tensor]]:
    """Its parameters, its buffers and the tensors among its attributes, without those of its children."""
    for members in (module._parameters, module._buffers, vars(module)):
        for key, value in members.items():
            if isinstance(value, torch.Tensor):
                yield f"{name}.{key}" if name else key, value


def output_name(module_name: str) -> str:
    return module_name or "output"


def input_name(module_name: str) -> str:
    return f"{module_name}:input" if module_name else "input"


def tensors_in(name: str, value: object, depth: int = 0) -> list[tuple[str, Any]]:
    """The first item of a module's tuple is nearly always its result, so that one keeps the plain name."""
    if isinstance(value, torch.Tensor):
        return [(name, value)]
    if isinstance(value, Mapping):
        items = list(value.items())
    elif isinstance(value, tuple) and hasattr(value, "_fields"):
        items = list(zip(value._fields, value, strict=True))
    elif isinstance(value, tuple | list):
        items = [("" if index == 0 and depth == 0 else index, item) for index, item in enumerate(value)]
    elif dataclasses.is_dataclass(value):
        items = [(field.name, getattr(value, field.name, None)) for field in dataclasses.fields(value)]
    else:
        return []
    if depth == DEEPEST:
        raise _core.Error(f'trace: "{_core.printable(name)}" nests containers more than {DEEPEST} deep')
    return [found for key, item in items for found in tensors_in(f"{name}:{key}".rstrip(":"), item, depth + 1)]


def tensors_in_argument(name: str, value: object) -> list[tuple[str, Any]]:
    """An argument is itself an item of the call's tuple, so each of its own items is numbered."""
    return tensors_in(name, value, depth=1)


def innermost(function: Any) -> Any:
    """The function under its decorators."""
    while hasattr(function, "__wrapped__"):
        function = function.__wrapped__
    return function


def source_of(module: torch.nn.Module) -> tuple[str, int]:
    """Where `forward` is written, unless it is PyTorch's own."""
    forward = innermost(type(module).forward)
    code = getattr(forward, "__code__", None)
    if code is None or (forward.__module__ or "").startswith("torch."):
        return "", 0
    return code.co_filename, code.co_firstlineno


def positional_parameters(module: torch.nn.Module) -> tuple[str, ...]:
    """The names that `forward` has for the arguments that may be given by position."""
    code = getattr(innermost(type(module).forward), "__code__", None)
    return () if code is None else code.co_varnames[1 : code.co_argcount]


def setting_of(model: torch.nn.Module, name: str) -> object:
    """An attribute of its `config`, or None. Many a config is a dict that offers its keys as attributes."""
    try:
        return getattr(model.config, name)
    except (AttributeError, KeyError):
        return None


def loaded_from(model: torch.nn.Module) -> str:
    """The name or the folder that transformers or diffusers loaded the model from. Empty if there is none."""
    name = setting_of(model, "_name_or_path")
    if not isinstance(name, str):
        return ""
    return os.path.abspath(name) if os.path.exists(name) else name
