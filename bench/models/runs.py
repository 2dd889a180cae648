"""Low-precision copies of a model, and how far a fault moves their outputs."""

from __future__ import annotations

import copy
import functools
import random
from collections.abc import Sequence
from typing import Any

import torch
from module_faults import Fault, first_tensor, is_linear, is_smooth_activation, rewrite, weight_rows
from torch import Tensor, nn

# The largest relative error of one rounding. For int8 it is half a step, beside a quarter of the largest value.
ROUNDING = {"f16": 2**-11, "bf16": 2**-8, "int8": 2**-6, "fp8": 2**-4}
LARGEST_CODE = {"int8": 127, "fp8": 448}
# A row counts as at least this share of the median row, so that a nearly empty one does not decide.
SMALLEST_ROW_SHARE = 0.1

Inputs = dict[str, Any]


def use_other_kernels(run: nn.Module) -> None:
    """Right kernels that round differently, so that the run is not merely the reference cast to its dtype."""
    for module in run.modules():
        if is_linear(module):
            rewrite(module, functools.partial(split_sum, module))
        elif is_smooth_activation(module):
            compute_in_f32(module)


def compute_in_f32(module: nn.Module) -> None:
    forward = module.forward
    rewrite(module, lambda x, y: forward(x))


def split_sum(module: Any, x: Tensor, y: Tensor) -> Tensor:
    """Two partial sums in f32. The result is rounded before the bias is added."""
    halves = zip(x.chunk(2, -1), weight_rows(module).float().chunk(2, -1), strict=True)
    first, second = (inputs @ weights.T for inputs, weights in halves)
    total: Tensor = first + second
    return total if module.bias is None else total.to(module.bias.dtype) + module.bias


def quantised(rows: Tensor, form: str) -> Tensor:
    """Each row has its own scale."""
    scale = rows.float().abs().amax(-1, keepdim=True).clamp_min(1e-12) / LARGEST_CODE[form]
    codes = (rows / scale).to(torch.float8_e4m3fn).float() if form == "fp8" else (rows / scale).round()
    return (codes * scale).to(rows.dtype)


def quantise_input(module: Any) -> None:
    forward = module.forward
    module.forward = lambda x: forward(quantised(x, "fp8"))


class Runs:
    """Copies of a model at one precision. int8 rounds the weights of linear layers, and fp8 their inputs too."""

    def __init__(self, reference: nn.Module, form: str) -> None:
        self.form = form
        self.dtype = torch.float16 if form == "f16" else torch.bfloat16
        # Buffers, such as rotary frequencies, stay f32.
        weights = {id(weight): nn.Parameter(weight.to(self.dtype), False) for weight in reference.parameters()}
        self.model = copy.deepcopy(reference, weights)
        self.declared: dict[str, str] = {}
        for name, module in self.model.named_modules():
            if isinstance(module, nn.BatchNorm2d):
                module.to(self.dtype)  # Its kernel wants one dtype for its weights and its statistics.
            if form in ("int8", "fp8") and is_linear(module) and name != "lm_head":
                weight_rows(module).copy_(quantised(weight_rows(module), form))
                self.declared[name] = form

    def cast(self, model: nn.Module, args: tuple[Any, ...], kwargs: Inputs) -> tuple[tuple[Any, ...], Inputs]:
        floats = {key: value for key, value in kwargs.items() if torch.is_tensor(value) and value.is_floating_point()}
        return args, kwargs | {key: value.to(self.dtype) for key, value in floats.items()}

    def build(self, faults: Sequence[Fault]) -> nn.Module:
        run = copy.deepcopy(self.model, {id(weight): weight for weight in self.model.parameters()})
        run.register_forward_pre_hook(self.cast, with_kwargs=True)
        for name in self.declared if self.form == "fp8" else ():
            quantise_input(run.get_submodule(name))
        for fault in faults:
            fault.kind.plant(run.get_submodule(fault.place), random.Random(fault.seed))
        return run

    def outputs(self, faults: Sequence[Fault], inputs: Inputs) -> list[tuple[str, Tensor]]:
        run, seen = self.build(faults), []
        for name, module in run.named_modules():
            module.register_forward_hook(lambda _, __, y, name=name: seen.append((name, first_tensor(y).clone())))
        run(**inputs)
        return seen

    def effect(self, before: list[tuple[str, Tensor]], after: list[tuple[str, Tensor]]) -> tuple[str, float]:
        """The first module whose output changed, and by how many of its roundings."""
        for (name, old), (_, new) in zip(before, after, strict=False):
            if not torch.equal(old, new):
                own = "f16" if self.form == "f16" else "bf16"
                return name, relative_change(old, new) / ROUNDING[self.declared.get(name, own)]
        return "", 0.0


def relative_change(old: Tensor, new: Tensor) -> float:
    """Over the rows and columns that changed. Each row counts alike, and a small column counts as a typical one."""
    old, new = (side.float().reshape(-1, side.shape[-1]) for side in (old, new))
    scale = old.square().mean(1, keepdim=True).sqrt()
    scale = scale.clamp_min(SMALLEST_ROW_SHARE * scale.median().item() + 1e-30)
    changed = old != new
    box = changed.any(1, keepdim=True) & changed.any(0, keepdim=True)
    moved, size = (((side / scale)[box]).square().mean().sqrt().item() for side in (new - old, old))
    return moved / max(size, 1.0)
