"""Twelve kinds of fault. Each changes what a module computes, for good."""

from __future__ import annotations

import random
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from transformers.modeling_layers import GradientCheckpointingLayer
from transformers.pytorch_utils import Conv1D

# The ranges from which the faults' sizes are drawn. They start at a few roundings of bf16.
GAIN_ERRORS = (0.01, 0.03)
CHANNEL_FACTORS = (1.05, 1.5)
FLUSHED_SHARES_OF_MEDIAN = (0.05, 0.25)
SCORE_FACTORS = (1.02, 1.12)
RESIDUAL_SHARES = (0.02, 0.05)
WRONG_EPSILONS = (1e-3, 1e-2)
# x * sigmoid(1.702 x) is the usual cheap stand-in for GELU.
QUICK_GELU_SLOPE = 1.702
# A narrow accumulator takes this many products at a time, as a tensor core does.
TERMS_PER_ROUNDING = 8


@dataclass(frozen=True)
class Kind:
    fits: Callable[[nn.Module], bool]
    plant: Callable[[nn.Module, random.Random], None]


@dataclass(frozen=True)
class Fault:
    kind: Kind
    place: str
    seed: int


def is_linear(module: Any) -> bool:
    return isinstance(module, nn.Linear | Conv1D)


def is_norm(module: Any) -> bool:
    return "Norm" in type(module).__name__


def is_kernel(module: Any) -> bool:
    return is_linear(module) or is_norm(module) or isinstance(module, nn.Conv1d | nn.Conv2d)


def is_smooth_activation(module: Any) -> bool:
    return any(word in type(module).__name__ for word in ("GELU", "SiLU"))


def is_attention(module: Any) -> bool:
    return hasattr(module, "scaling")


def is_block(module: Any) -> bool:
    return isinstance(module, GradientCheckpointingLayer)


def has_two_norms(module: Any) -> bool:
    return is_block(module) and sum(map(is_norm, module.children())) == 2


def is_biased_linear(module: Any) -> bool:
    return is_linear(module) and module.bias is not None


def first_tensor(output: Any) -> Tensor:
    return output if isinstance(output, Tensor) else output[0]


def weight_rows(module: Any) -> Tensor:
    """The weight, with one row for each output channel."""
    return module.weight.T if isinstance(module, Conv1D) else module.weight


def rewrite(module: Any, change: Callable[[Tensor, Tensor], Tensor]) -> None:
    """Makes the module return change(input, output). This is inside forward, so every hook sees the result."""
    forward = module.forward

    def changed(x: Tensor, *args: Any, **kwargs: Any) -> Any:
        output = forward(x, *args, **kwargs)
        y = first_tensor(output)
        result = change(x.float(), y.float().clone(memory_format=torch.contiguous_format)).to(y.dtype)
        return result if output is y else (result, *output[1:])

    module.forward = changed


def wrong_gain(module: Any, rng: random.Random) -> None:
    factor = 1 + rng.choice((-1, 1)) * rng.uniform(*GAIN_ERRORS)
    rewrite(module, lambda x, y: y * factor)


def approximate_activation(module: Any, rng: random.Random) -> None:
    if "GELU" in type(module).__name__:
        rewrite(module, lambda x, y: x * torch.sigmoid(QUICK_GELU_SLOPE * x))
    else:
        rewrite(module, lambda x, y: nn.functional.hardswish(x))


def wrong_epsilon(module: Any, rng: random.Random) -> None:
    setattr(module, "eps" if hasattr(module, "eps") else "variance_epsilon", rng.choice(WRONG_EPSILONS))


def scaled_channel(module: Any, rng: random.Random) -> None:
    where, factor = rng.random(), rng.uniform(*CHANNEL_FACTORS)
    axis = 1 if isinstance(module, nn.Conv1d | nn.Conv2d | nn.BatchNorm2d) else -1

    def change(x: Tensor, y: Tensor) -> Tensor:
        y.select(axis, int(where * y.shape[axis])).mul_(factor)
        return y

    rewrite(module, change)


def dropped_bias(module: Any, rng: random.Random) -> None:
    rewrite(module, lambda x, y: y - module.bias)


def unwritten_rows(module: Any, rng: random.Random) -> None:
    count = rng.randint(1, 3)

    def change(x: Tensor, y: Tensor) -> Tensor:
        y.view(-1, y.shape[-1])[-count:] = 0
        return y

    rewrite(module, change)


def shifted_columns(module: Any, rng: random.Random) -> None:
    rewrite(module, lambda x, y: y.roll(1, -1))


def bf16_accumulator(module: Any, rng: random.Random) -> None:
    def change(x: Tensor, y: Tensor) -> Tensor:
        total = torch.zeros_like(y)
        pieces = (torch.split(operand, TERMS_PER_ROUNDING, -1) for operand in (x, weight_rows(module).float()))
        for inputs, weights in zip(*pieces, strict=True):
            total = (total + inputs @ weights.T).bfloat16().float()
        return total if module.bias is None else total + module.bias

    rewrite(module, change)


def flushed_values(module: Any, rng: random.Random) -> None:
    share = rng.uniform(*FLUSHED_SHARES_OF_MEDIAN)
    rewrite(module, lambda x, y: y * (y.abs() > share * y.abs().median()))


def attention_scale(module: Any, rng: random.Random) -> None:
    module.scaling *= rng.uniform(*SCORE_FACTORS)


def last_residual(module: Any, rng: random.Random) -> None:
    share = rng.uniform(*RESIDUAL_SHARES)
    rewrite(module, lambda x, y: y + share * x if x.shape == y.shape else y)


def middle_residual(module: Any, rng: random.Random) -> None:
    """The sum between attention and the second norm adds a little of the token before."""
    share = rng.uniform(*RESIDUAL_SHARES)

    def change(norm: Any, args: tuple[Tensor, ...]) -> None:
        args[0][:, 2:] += share * args[0][:, 1:-1]  # In place, so the residual stream has it too.

    list(filter(is_norm, module.children()))[1].register_forward_pre_hook(change)


KINDS = (
    Kind(is_kernel, wrong_gain),
    Kind(is_smooth_activation, approximate_activation),
    Kind(is_norm, wrong_epsilon),
    Kind(is_kernel, scaled_channel),
    Kind(is_biased_linear, dropped_bias),
    Kind(is_kernel, unwritten_rows),
    Kind(is_kernel, shifted_columns),
    Kind(is_linear, bf16_accumulator),
    Kind(is_kernel, flushed_values),
    Kind(is_attention, attention_scale),
    Kind(is_block, last_residual),
    Kind(has_two_norms, middle_residual),
)
