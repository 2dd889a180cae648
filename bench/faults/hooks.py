"""Traces a PyTorch model's modules, and plants faults in them."""

from __future__ import annotations

import itertools
import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import ml_dtypes
import numpy as np
import torch
from cases import MIN_STRENGTH, Answer, Stored, fault_strength, first_change
from decoder import PRECISIONS
from faults import FAULT_KINDS, HEAD_DIM, TILE, FaultKind
from torch import nn

DTYPES = {"f32": torch.float32, "f16": torch.float16, "bf16": torch.bfloat16}
EVERY_LAYER_SHARE = 0.25
ATTEMPTS_PER_FAULT = 6

Job = Callable[[nn.Module], object]
"""Runs a model on one input."""

Operation = Callable[[Any, torch.Tensor, torch.Tensor], torch.Tensor]
"""A module's wrong output, from the module, its input and its right output."""


def without_bias(module: Any, x: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
    return y - module.bias  # type: ignore[no-any-return, unused-ignore]


def without_last_quarter(module: Any, x: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
    x = x.clone()
    x[..., -x.shape[-1] // 4 :] = 0
    return module.forward(x)  # type: ignore[no-any-return, unused-ignore]


def other_activation(module: Any, x: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
    return nn.functional.gelu(x) if "SiLU" in type(module).__name__ else nn.functional.silu(x)


def is_matmul(module: nn.Module) -> bool:
    return isinstance(module, nn.Linear) or type(module).__name__ == "Conv1D"


OPERATIONS: dict[str, tuple[Operation, Callable[[nn.Module], bool]]] = {
    "missing_bias": (without_bias, lambda module: is_matmul(module) and module.bias is not None),
    "dropped_split_k_slice": (without_last_quarter, is_matmul),
    "gelu_for_silu": (other_activation, lambda module: re.search("GELU|SiLU", type(module).__name__) is not None),
}
KINDS = [kind for kind in FAULT_KINDS if kind.corrupt or kind.name in OPERATIONS]


@dataclass(frozen=True)
class Plant:
    kind: FaultKind
    modules: frozenset[str]
    severity: float
    seed: int
    first_call: int = 1

    def spoil(self, module: nn.Module, x: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
        if self.kind.corrupt is None:
            return OPERATIONS[self.kind.name][0](module, x, y)
        matrix = y.float().reshape(matrix_shape(tuple(y.shape))).numpy().copy()
        with np.errstate(all="ignore"):
            spoiled = self.kind.corrupt(matrix, self.severity, np.random.default_rng(self.seed))
        return torch.from_numpy(np.ascontiguousarray(spoiled)).reshape(y.shape).to(y.dtype)


def matrix_shape(shape: tuple[int, ...]) -> tuple[int, int]:
    """Tokens by channels, or an image's channels by its pixels."""
    columns = shape[-1] * (shape[-2] if len(shape) == 4 else 1)
    return int(np.prod(shape)) // columns, columns


def to_numpy(tensor: torch.Tensor) -> Any:
    if tensor.dtype == torch.bfloat16:
        return tensor.contiguous().view(torch.int16).numpy().view(ml_dtypes.bfloat16).copy()
    return (tensor.float() if tensor.dtype == torch.float64 else tensor).numpy().copy()


def tensors_in(name: str, output: object) -> Iterator[tuple[str, torch.Tensor]]:
    if isinstance(output, torch.Tensor):
        yield name, output
    elif isinstance(output, (tuple, list, Mapping)):
        for key, value in output.items() if isinstance(output, Mapping) else enumerate(output):
            yield from tensors_in(f"{name}.{key}", value)


def widened(argument: object) -> object:
    return argument.float() if isinstance(argument, torch.Tensor) else argument


class WideProducts(torch.overrides.TorchFunctionMode):  # type: ignore[misc, unused-ignore]
    """Computes f16 products in f32 and rounds once, as GPUs do. Most processors' own f16 kernels are very slow."""

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        slow = function in (torch.addmm, nn.functional.conv1d, nn.functional.conv2d)
        if not slow or args[0].dtype != torch.float16:
            return function(*args, **(kwargs or {}))
        return function(*map(widened, args), **{key: widened(x) for key, x in (kwargs or {}).items()}).half()


def trace(model: nn.Module, job: Job, plant: Plant | None = None) -> Stored:
    """Every module's outputs, in execution order."""
    stored: Stored = {}
    calls: Counter[str] = Counter()

    def hook(name: str) -> Callable[[nn.Module, Any, Any], Any]:
        def record(module: nn.Module, inputs: Any, output: Any) -> Any:
            if plant and name in plant.modules and calls[name] + 1 >= plant.first_call:
                output = plant.spoil(module, inputs[0] if inputs else output, output)
            for key, tensor in tensors_in(name, output):
                calls[key] += 1
                stored[key if calls[key] == 1 else f"{key}#{calls[key]}"] = to_numpy(tensor)
            return output

        return record

    handles = [module.register_forward_hook(hook(name)) for name, module in model.named_modules() if name]
    try:
        with torch.no_grad(), WideProducts():
            job(model)
    finally:
        for handle in handles:
            handle.remove()
    return stored


def role_of(name: str) -> str:
    """What a module's name has in common with its counterparts in other layers."""
    return re.sub(r"\d", "", name)


def can_take(kind: FaultKind, module: nn.Module, output: Any) -> bool:
    """Whether the fault makes sense in a module, and has the catalogue's pattern there."""
    if output is None or output.dtype.kind in "iub" or output.ndim < 2 or any(module.children()):
        return False
    rows, columns = matrix_shape(output.shape)
    if rows <= TILE or columns <= 2 * TILE:
        return False
    if kind.name in OPERATIONS:
        return OPERATIONS[kind.name][1](module)
    # After a ReLU the typical magnitude, which sets several faults' sizes, is zero.
    if np.mean(output == 0) > 0.25 and kind.name in ("last_tile_stale", "one_row_wrong", "constant_offset"):
        return False
    return kind.pattern != "permuted" or (output.ndim < 4 and columns % HEAD_DIM == 0)


@dataclass
class Subject:
    """A model at one precision on one input, with its reference and its clean run."""

    precision: str
    model: nn.Module
    job: Job
    reference: Stored
    clean: Stored

    def plant(self, kind: FaultKind, rng: np.random.Generator) -> tuple[Stored, Answer] | None:
        """Plants `kind` at a random place; returns None if it has none, or drowns in rounding noise."""
        sites = [name for name, module in self.model.named_modules() if can_take(kind, module, self.clean.get(name))]
        if not sites or self.precision not in kind.precisions:
            return None
        site, every_layer = str(rng.choice(sites)), rng.random() < EVERY_LAYER_SHARE
        same_role = [name for name in sites if role_of(name) == role_of(site)]
        severity = PRECISIONS[self.precision].typical_noise ** rng.random()
        plant = Plant(kind, frozenset(same_role if every_layer else [site]), severity, int(rng.integers(2**32)))
        run = trace(self.model, self.job, plant)
        first = first_change(self.clean, run)
        if first is None:
            return None
        strength = fault_strength(self.reference[first], self.clean[first], run[first])
        if strength < MIN_STRENGTH:
            return None
        return run, Answer(self.precision, first, kind.name, kind.pattern, round(strength, 2), every_layer)


def is_right(reference: Stored, clean: Stored) -> bool:
    """A model that overflows in f16 is really wrong there, and makes no clean case."""
    return all(np.isfinite(value).all() or not np.isfinite(reference[key]).all() for key, value in clean.items())


def faulty_runs(
    subjects: list[Subject], count: int, rng: np.random.Generator
) -> Iterator[tuple[Subject, Stored, Answer]]:
    """Yields `count` runs, with the kinds of fault in turn."""

    def all_runs() -> Iterator[tuple[Subject, Stored, Answer]]:
        for kind in itertools.cycle([KINDS[index] for index in rng.permutation(len(KINDS))]):
            for _ in range(ATTEMPTS_PER_FAULT):
                subject = subjects[rng.integers(len(subjects))]
                if planted := subject.plant(kind, rng):
                    yield subject, *planted
                    break

    return itertools.islice(all_runs(), count)
