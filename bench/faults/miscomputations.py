"""Plants the faults that look like rounding in a PyTorch model, by changing what its modules compute."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from cases import Answer, Stored
from faults import quantise_coarsely, wrong_score_factor
from hooks import Subject, is_matmul, role_of, trace
from numerical import Draw, numerical_runs
from torch import nn

# x * sigmoid(1.702 x) is the usual cheap stand-in for GELU.
QUICK_GELU_SLOPE = 1.702


@dataclass(frozen=True)
class Miscomputation:
    """Gives one attribute of a module a wrong value, which `wrong_value` makes from the module."""

    fits: Callable[[Any], bool]
    attribute: str
    wrong_value: Callable[[Any, Draw], object]

    @contextlib.contextmanager
    def planted(self, module: nn.Module, draw: Draw) -> Iterator[None]:
        right_value = getattr(module, self.attribute)
        setattr(module, self.attribute, self.wrong_value(module, draw))
        try:
            yield
        finally:
            setattr(module, self.attribute, right_value)


def is_smooth_activation(module: nn.Module) -> bool:
    return any(word in type(module).__name__ for word in ("GELU", "SiLU"))


def has_channels_last(module: nn.Module) -> bool:
    is_norm = type(module).__name__.endswith(("LayerNorm", "RMSNorm"))
    return is_matmul(module) or (is_norm and getattr(module, "data_format", None) != "channels_first")


def approximate_activation(module: nn.Module, draw: Draw) -> Callable[[torch.Tensor], torch.Tensor]:
    def forward(x: torch.Tensor) -> torch.Tensor:
        wide = x.float()
        if "SiLU" in type(module).__name__:
            return nn.functional.hardswish(wide).to(x.dtype)
        # The tanh form is so close that it shows only in f32, where the sigmoid form would be gross.
        if x.dtype == torch.float32 and type(module).__name__ == "GELUActivation":
            return nn.functional.gelu(x, approximate="tanh")
        return (wide * torch.sigmoid(QUICK_GELU_SLOPE * wide)).to(x.dtype)

    return forward


def coarse_weight(module: Any, draw: Draw) -> nn.Parameter:
    weight = module.weight.detach().float().numpy()
    if isinstance(module, nn.Linear):
        coarse = quantise_coarsely(weight.T, draw.severity).T
    else:
        coarse = quantise_coarsely(weight, draw.severity)
    return nn.Parameter(torch.from_numpy(np.ascontiguousarray(coarse)).to(module.weight.dtype))


def corrupted_forward(module: nn.Module, draw: Draw) -> Callable[..., torch.Tensor]:
    right_forward, corrupt = module.forward, draw.kind.corrupt
    assert corrupt is not None

    def forward(*args: Any, **kwargs: Any) -> torch.Tensor:
        y: torch.Tensor = right_forward(*args, **kwargs)
        matrix = y.float().reshape(-1, y.shape[-1]).numpy().copy()
        spoiled = corrupt(matrix, draw.severity, np.random.default_rng(draw.seed))
        # The same strides keep later kernels on the same path.
        return torch.empty_like(y).copy_(torch.from_numpy(spoiled).reshape(y.shape))

    return forward


def bf16_frequencies(module: Any, draw: Draw) -> object:
    return module.inv_freq.bfloat16().float()


def wrong_scaling(module: Any, draw: Draw) -> object:
    return module.scaling * wrong_score_factor(draw.seed)


MISCOMPUTATIONS = {
    "approximate_activation": Miscomputation(is_smooth_activation, "forward", approximate_activation),
    "bf16_rotary_frequencies": Miscomputation(lambda module: hasattr(module, "inv_freq"), "inv_freq", bf16_frequencies),
    "coarse_weight": Miscomputation(is_matmul, "weight", coarse_weight),
    "flushed_values": Miscomputation(has_channels_last, "forward", corrupted_forward),
    "scaled_channel": Miscomputation(has_channels_last, "forward", corrupted_forward),
    "wrong_score_scale": Miscomputation(lambda module: hasattr(module, "scaling"), "scaling", wrong_scaling),
}


def plant_in_model(subject: Subject, draw: Draw, rng: np.random.Generator) -> Stored | None:
    miscomputation = MISCOMPUTATIONS[draw.kind.name]
    sites = {name: module for name, module in subject.model.named_modules() if miscomputation.fits(module)}
    if not sites:
        return None
    site = str(rng.choice(list(sites)))
    with contextlib.ExitStack() as stack:
        for name, module in sites.items():
            if name == site or (draw.every_layer and role_of(name) == role_of(site)):
                stack.enter_context(miscomputation.planted(module, draw))
        return trace(subject.model, subject.job)


def miscomputed_runs(
    subjects: list[Subject], count: int, rng: np.random.Generator
) -> Iterator[tuple[Subject, Stored, Answer]]:
    return itertools.islice(numerical_runs(subjects, plant_in_model, rng), count)
