"""Keeps a replay from changing the two models, their arguments and the random state."""

import contextlib
import copy
import random
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from . import _core
from ._names import own_tensors
from ._replay_formats import arithmetic_of

Modules = Mapping[str, torch.nn.Module]
# Larger buffers of integers or of single bytes are quantised weights, which no forward pass writes.
MOST_COUNTERS = 1 << 16
NARROW = (torch.float16, torch.bfloat16)


def refuse_unfit(side: str, modules: Modules) -> None:
    for name, module in modules.items():
        place = f'"{_core.printable(name)}" of the {side}' if name else f"the {side}"
        if isinstance(module, torch.nn.modules.dropout._DropoutNd) and module.training and module.p > 0:
            raise _core.Error(f"replay: dropout is on in {place}, so it has no single right result; call eval()")
        if any(torch.nn.parameter.is_lazy(each) for each in module.parameters(recurse=False)):  # type: ignore[no-untyped-call, unused-ignore]
            raise _core.Error(f"replay: {place} is lazy; run the model once first")


def may_be_written(tensor: Tensor) -> bool:
    if isinstance(tensor, torch.nn.Parameter) or tensor.is_meta or tensor.layout != torch.strided:
        return False
    return arithmetic_of(tensor.dtype) is not None or tensor.numel() <= MOST_COUNTERS


def version_of(tensor: Tensor) -> int:
    return 0 if tensor.is_inference() else int(tensor._version)


def containers_in(modules: Modules) -> list[Any]:
    """The attributes of each module, and the containers among them."""
    attributes = [vars(module) for module in modules.values()]
    values = (value for each in attributes for value in each.values())
    return [*attributes, *(value for value in values if isinstance(value, dict | list | set))]


def tensors_held_by(modules: Modules) -> list[Tensor]:
    return [tensor for module in modules.values() for _, tensor in own_tensors("", module)]


def parameter_versions(tensors: list[Tensor]) -> list[int]:
    return [version_of(tensor) for tensor in tensors if isinstance(tensor, torch.nn.Parameter)]


@contextlib.contextmanager
def preserved(modules: Modules) -> Iterator[None]:
    """Puts back the attributes of the modules, the containers among them, and the values of their buffers."""
    # Most containers are empty tables of hooks, which are slow to copy.
    containers = [(each, copy.copy(each) if each else ()) for each in containers_in(modules)]
    tensors = tensors_held_by(modules)
    buffers = [(tensor, tensor.detach().clone()) for tensor in tensors if may_be_written(tensor)]
    versions = parameter_versions(tensors)
    try:
        yield
    finally:
        # A model that rewrites its parameters at its first call also notes that it has, and must go on knowing it.
        if parameter_versions(tensors) == versions:
            for container, saved in containers:
                refill(container, saved)
            for tensor, values in buffers:
                restore(tensor, values)


def restore(tensor: Tensor, values: Tensor) -> None:
    with torch.inference_mode(tensor.is_inference()):
        if tensor.shape != values.shape:
            tensor.data = values
        elif not torch.equal(tensor, values):
            tensor.data.copy_(values)


def refill(container: Any, saved: Any) -> None:
    has_same_keys = isinstance(container, dict) and list(container) == list(saved)
    if has_same_keys and all(container[key] is saved[key] for key in saved):
        return
    container.clear()
    if saved:
        (container.extend if isinstance(container, list) else container.update)(saved)


@contextlib.contextmanager
def kept_random_state() -> Iterator[Callable[[], bool]]:
    """Gives a function that says whether PyTorch has drawn any numbers since."""
    gpus = list(range(torch.cuda.device_count())) if torch.cuda.is_initialized() else []  # type: ignore[no-untyped-call]

    def states() -> list[Tensor]:
        return [torch.get_rng_state(), *map(torch.cuda.get_rng_state, gpus)]

    before, of_python = states(), random.getstate()
    try:
        with torch.random.fork_rng(gpus):
            yield lambda: not all(map(torch.equal, before, states()))
    finally:
        random.setstate(of_python)


def is_narrow(tensor: Tensor) -> bool:
    return tensor.dtype in NARROW


@contextlib.contextmanager
def with_weights(modules: Modules, given: Mapping[str, Tensor]) -> Iterator[None]:
    """The reference has the given weights until the block ends, and f32 in place of any of 16 bits."""
    slots = [
        (f"{path}.{key}" if path else key, members, key, tensor)
        for path, module in modules.items()
        for members in (module._parameters, module._buffers)
        for key, tensor in members.items()
        if tensor is not None
    ]
    # Tied weights stay tied, unless they are given different values.
    tied = {id(tensor): name for name, _, _, tensor in reversed(slots) if name in given}
    made: dict[tuple[int, int], tuple[Tensor, Tensor]] = {}
    try:
        for name, members, key, tensor in slots:
            source = name if name in given else tied.get(id(tensor))
            if source is None and not is_narrow(tensor):
                continue
            values = tensor if source is None else given[source]
            if (id(tensor), id(values)) not in made:
                # Holding the values keeps their id from being used again.
                made[id(tensor), id(values)] = values, replacement(name, tensor, values)
            members[key] = made[id(tensor), id(values)][1]  # type: ignore[assignment]
        yield
    finally:
        for _, members, key, tensor in slots:
            members[key] = tensor  # type: ignore[assignment]


def replacement(name: str, own: Tensor, values: Tensor) -> Tensor:
    if values.shape != own.shape:
        shapes = f"{list(values.shape)}, and the reference's {list(own.shape)}"
        raise _core.Error(f'replay: the run\'s "{_core.printable(name)}" has the shape {shapes}')
    with torch.inference_mode(False):
        new = values.detach().to(own.device, torch.float32 if is_narrow(own) else own.dtype)
        return torch.nn.Parameter(new, own.requires_grad) if isinstance(own, torch.nn.Parameter) else new.clone()


def usual_place(modules: Modules) -> tuple[torch.device | None, torch.dtype | None]:
    """The device of the model's first weight, and the dtype that most of its parameters are computed in."""
    weights = [each for module in modules.values() for each in module.parameters(recurse=False)]
    others = (each for module in modules.values() for each in module.buffers(recurse=False))
    first = next((each for each in (*weights, *others) if not each.is_meta), None)
    sizes: dict[torch.dtype, int] = {}
    for each in weights:
        if each.is_floating_point() and arithmetic_of(each.dtype):
            sizes[each.dtype] = sizes.get(each.dtype, 0) + each.numel()
    return None if first is None else first.device, max(sizes, key=sizes.__getitem__, default=None)


class Arguments(NamedTuple):
    args: Sequence[Any]
    kwargs: Mapping[str, Any]
    # Every tensor in them, also inside objects such as caches.
    tensors: list[Tensor]
    # With gradients, what its floats were computed from.
    leaves: list[Tensor]


class Converting(TorchFunctionMode):
    """Under it, `deepcopy` converts each tensor that it meets."""

    def __init__(self, convert: Callable[[Tensor], Tensor]) -> None:
        self.convert = convert
        self.made: list[Tensor] = []

    def __torch_function__(self, function: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None) -> Any:
        if function is not Tensor.__deepcopy__:
            return function(*args, **(kwargs or {}))
        self.made.append(self.convert(args[0]))
        return self.made[-1]


def copied_arguments(
    args: Sequence[Any], kwargs: Mapping[str, Any], convert: Callable[[Tensor], Tensor]
) -> tuple[Sequence[Any], Mapping[str, Any], list[Tensor]]:
    """A model may write to what it is given, as it does to a cache. So each call gets a copy."""
    try:
        with torch.inference_mode(False), Converting(convert) as mode:
            return *copy.deepcopy((tuple(args), dict(kwargs))), mode.made
    except TypeError as error:
        raise _core.Error(f"replay: the arguments must be copied for each model, and cannot be: {error}") from error
