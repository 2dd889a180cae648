"""What the command, the comparison of weights and `--save` give to a replay, and what they get from it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch

from ._load import Path


class Finding(NamedTuple):
    """A fault that a step's values do not show. The fields are those of `Explanation`."""

    pattern: str
    measured: Sequence[str]
    guesses: Sequence[str] = ()
    evidence: Mapping[str, Any] = {}


@dataclass(frozen=True)
class RunWeights:
    """What is known of the run's weights, by the names of the reference's parameters and buffers."""

    # The reference computes with these while it follows the run, so their rounding is no longer noise.
    values: Mapping[str, torch.Tensor] = field(default_factory=dict)
    # How the run stores them, such as "Q4_K". A kernel may round its other operand to suit.
    formats: Mapping[str, str] = field(default_factory=dict)
    # Each is reported at the first step that reads the weight.
    faults: Mapping[str, Finding] = field(default_factory=dict)
    # A note's kind, name and text, and what would settle it if it leaves the verdict undecided.
    notes: Sequence[tuple[str, str, str, str]] = ()


@dataclass(frozen=True)
class Step:
    """One comparison. Its tensors hold their values only until the callback returns."""

    # Its place in `Report.tensors`.
    position: int
    name: str
    reference_name: str
    # Every fault is suspect. Only the report can tell one from noise that all layers show.
    suspect: bool
    # The reference's innermost running module, and what that was given.
    module_name: str
    module: torch.nn.Module
    args: tuple[Any, ...]
    kwargs: Mapping[str, Any]
    # `reference_name` without the number of a repeat: the module's output, or the input of one that it calls.
    point: str
    # The earlier steps and the reference's weights that went in.
    inputs: Sequence[str]
    weights: Sequence[str]
    expected: torch.Tensor
    actual: torch.Tensor
    # What the verdict was given besides: results that right implementations might have, and the run's format.
    noise: Sequence[torch.Tensor]
    noise_with_quantised_inputs: Sequence[torch.Tensor]
    rounding: str


@dataclass(frozen=True)
class Options:
    precision: object = None
    gradients: bool = False
    map: Path | None = None
    require_decided: bool = False
    # What the report calls the reference. By default, its class.
    reference_name: str = ""
    # Given the reference and the run, before either has been called.
    weights: Callable[[torch.nn.Module, torch.nn.Module | Path], RunWeights] | None = None
    on_step: Callable[[Step], None] | None = None
