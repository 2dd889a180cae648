"""Hooks that record what the modules of a PyTorch model take and give."""

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import torch

from . import _core
from ._compiled import recompiling, record_later
from ._from_torch import is_distributed
from ._precision import precision_of, uses_tf32
from ._record import record_now

# The attributes under which torch.compile, FSDP and activation checkpointing keep the module that they wrap.
WRAPPED = ("_orig_mod", "_fsdp_wrapped_module", "_checkpoint_wrapped_module")
# Containers nest far less than this, unless one holds itself.
DEEPEST = 16


def own_modules(model: torch.nn.Module) -> Iterator[tuple[str, torch.nn.Module]]:
    """The modules by the names that they have without wrappers, so that a wrapped run pairs with a plain one."""
    wrappers = (torch.nn.DataParallel, torch.nn.parallel.DistributedDataParallel)
    while isinstance(model, wrappers) or "_orig_mod" in model._modules:
        model = model.get_submodule("module" if isinstance(model, wrappers) else "_orig_mod")
    for path, module in model.named_modules():
        if not any(attribute in module._modules for attribute in WRAPPED):
            yield ".".join(part for part in path.split(".") if part not in WRAPPED), module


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


def source_of(module: torch.nn.Module) -> tuple[str, int]:
    """Where `forward` is written, unless it is PyTorch's own."""
    forward: Any = type(module).forward
    while hasattr(forward, "__wrapped__"):
        forward = forward.__wrapped__
    code = getattr(forward, "__code__", None)
    return (
        ("", 0) if code is None or forward.__module__.startswith("torch.") else (code.co_filename, code.co_firstlineno)
    )


def local_part(tensor: Any) -> Any:
    return tensor.to_local() if is_distributed(tensor) else tensor


class Recorder:
    """The hooks of one module."""

    def __init__(self, name: str, module: torch.nn.Module, gradients: bool) -> None:
        self.input_name = f"{name}:input" if name else "input"
        self.output_name = name or "output"
        self.source = source_of(module)
        self.gradients = gradients
        # For compiled code, where reading the settings would break the graph.
        self.tf32 = uses_tf32(module)
        # That of the last forward pass: autocast has usually ended by the time of the backward one.
        self.precision = ""
        # Hooks on activations live as long as their graph does, which may be longer than the trace.
        self.active = True

    def before(self, module: torch.nn.Module, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> None:
        for name, tensor in tensors_in(self.input_name, arguments) + tensors_in(self.input_name, keywords):
            self.record(name, tensor, module, False)

    def after(self, module: torch.nn.Module, arguments: object, output: object) -> None:
        for name, tensor in tensors_in(self.output_name, output):
            self.record(name, tensor, module, self.gradients and tensor.requires_grad and torch.is_grad_enabled())

    def record(self, name: str, tensor: Any, module: torch.nn.Module, wants_gradient: bool) -> None:
        compiling = torch.compiler.is_compiling()
        precision = precision_of(tensor, self.tf32 if compiling else uses_tf32(module))
        if compiling:
            record_later(name, local_part(tensor), self.source, precision=precision, wants_gradient=wants_gradient)
            return
        record_now(name, local_part(tensor), self.source, precision=precision)
        if wants_gradient:
            self.precision = precision
            self.await_gradient(name, tensor)

    def record_gradient(self, name: str, gradient: Any) -> None:
        if self.active and gradient is not None:
            record_now(f"{name}:grad", local_part(gradient), self.source, precision=self.precision)

    def await_gradient(self, name: str, tensor: Any) -> None:
        base = tensor._base
        if base is None or base.grad_fn is None or base.dtype != tensor.dtype:
            tensor.register_hook(functools.partial(self.record_gradient, name))
            return
        # An in-place operation on a view, such as ReLU(inplace=True) after Linear, takes the view out of the graph, and
        # its hook never runs. The gradient then passes through the base.
        witness, version, base_strides = tensor.detach(), tensor._version, base.stride()
        place = (tensor.shape, tensor.stride(), tensor.storage_offset() - base.storage_offset())

        def at_view(gradient: Any) -> None:
            if witness._version == version:
                self.record_gradient(name, gradient)

        def at_base(gradient: Any) -> None:
            if witness._version != version and gradient is not None:
                laid_out = gradient.new_empty_strided(gradient.shape, base_strides).copy_(gradient)
                self.record_gradient(name, laid_out.as_strided(*place))

        tensor.register_hook(at_view)
        base.register_hook(at_base)


def chosen_modules(model: object, modules: str | Callable[[str, Any], bool]) -> dict[str, torch.nn.Module]:
    if not isinstance(model, torch.nn.Module):
        raise TypeError(f"model is a {type(model).__name__}; expected a torch.nn.Module")
    chosen = {
        name: module
        for name, module in own_modules(model)
        if (modules(name, module) if callable(modules) else _core.matches_globs(modules, name))
    }
    if not chosen:
        names = _core.printable(", ".join([name for name, _ in own_modules(model) if name][:5]))
        raise _core.Error(f"trace: modules={modules!r} chooses none of the model's modules, which begin {names}")
    for name, module in chosen.items():
        if isinstance(module, getattr(torch.jit, "ScriptModule", ())):
            raise _core.Error(f'trace: "{name or "model"}" is TorchScript, which runs no hooks; trace the eager module')
    return chosen


@contextlib.contextmanager
def hooked(model: object, modules: str | Callable[[str, Any], bool], inputs: bool, gradients: bool) -> Iterator[None]:
    chosen = chosen_modules(model, modules)
    with contextlib.ExitStack() as stack:
        stack.enter_context(recompiling(len(chosen)))
        seen: set[int] = set()
        parameter: Any
        for name, module in chosen.items():
            recorder = Recorder(name, module, gradients)
            stack.callback(setattr, recorder, "active", False)
            if inputs:
                stack.enter_context(module.register_forward_pre_hook(recorder.before, with_kwargs=True))
            stack.enter_context(module.register_forward_hook(recorder.after))
            for path, parameter in module.named_parameters(name, recurse=False) if gradients else ():
                if torch.nn.parameter.is_lazy(parameter):
                    raise _core.Error(f'trace: "{path}" is lazy; run the model once before tracing its gradients')
                if parameter.requires_grad and id(parameter) not in seen:
                    seen.add(id(parameter))
                    stack.enter_context(parameter.register_hook(functools.partial(recorder.record_gradient, path)))
        yield
