"""Puts hooks on the modules of a PyTorch model for as long as a trace lasts."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any

import torch

from . import _core
from ._compiled import recompiling
from ._dtensors import is_distributed
from ._following import Follower
from ._gradients import Gradients
from ._model_recorder import Inputs, ModelRecorder
from ._module_recorder import FUSED_UNLESS_WATCHED, ModuleRecorder
from ._names import is_script, own_modules, unwrapped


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
        if is_script(module):
            raise _core.Error(f'trace: "{name or "model"}" is TorchScript, which runs no hooks; trace the eager module')
    return chosen


def hook_parameters(
    stack: contextlib.ExitStack, name: str, module: torch.nn.Module, gradients: Gradients, seen: set[int]
) -> None:
    parameter: Any
    for path, parameter in module.named_parameters(name, recurse=False):
        if torch.nn.parameter.is_lazy(parameter):
            raise _core.Error(f'trace: "{path}" is lazy; run the model once before tracing its gradients')
        if parameter.requires_grad and id(parameter) not in seen:
            seen.add(id(parameter))
            stack.enter_context(parameter.register_hook(functools.partial(gradients.record, path)))


def hook_gradients(
    stack: contextlib.ExitStack, name: str, module: torch.nn.Module, gradients: Gradients, seen: set[int]
) -> None:
    stack.callback(setattr, gradients, "active", False)
    hook = functools.partial(hook_parameters, stack, name, module, gradients, seen)
    hook()
    # FSDP puts other parameters in the place of its shards for each call, and only those get gradients.
    if any(is_distributed(parameter) for parameter in module.parameters(recurse=False)):
        stack.enter_context(module.register_forward_pre_hook(lambda module, arguments: hook()))


@contextlib.contextmanager
def hooked(
    model: Any, modules: str | Callable[[str, Any], bool], inputs: bool, gradients: bool, ops: bool
) -> Iterator[None]:
    chosen = chosen_modules(model, modules)
    others = {name: module for name, module in own_modules(model) if name not in chosen and not is_script(module)}
    follower = Follower(follows=ops or not any(isinstance(each, FUSED_UNLESS_WATCHED) for each in others.values()))
    wanted = Inputs.PADDED_TOKENS if "" not in chosen else Inputs.ALL_BY_POSITION if inputs else Inputs.TOKENS
    whole = ModelRecorder(unwrapped(model), follower, wanted)
    # The model and its encoder begin the steps. An operator is named after the innermost module, chosen or not.
    needed = {name: module for name, module in others.items() if ops or name in ("", whole.encoder_name)}
    with contextlib.ExitStack() as stack:
        stack.enter_context(recompiling(len(chosen)))
        stack.callback(follower.watcher.abandon_calls)
        seen: set[int] = set()
        for name, module in (chosen | needed).items():
            recorder = ModuleRecorder(
                name, module, whole, chosen=name in chosen, inputs=inputs, gradients=gradients, ops=ops
            )
            stack.callback(setattr, recorder, "active", False)
            stack.enter_context(module.register_forward_pre_hook(recorder.before, with_kwargs=True))
            stack.enter_context(module.register_forward_hook(recorder.after, always_call=True))
            if recorder.gradients:
                hook_gradients(stack, name, module, recorder.gradients, seen)
        yield
