"""What a replay asks of a run, be it a live module or a trace."""

import dataclasses
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple, Protocol

from torch import Tensor

from . import _core
from ._replay_formats import Format
from ._replay_precision import Precision
from ._replay_seams import Finding


class Point(NamedTuple):
    """A tensor that a module of the reference takes or gives."""

    # As a trace names it, without and with the number of a repeat.
    name: str
    stored_name: str
    tensor: Tensor


@dataclasses.dataclass
class Gradient:
    """Filled when the run's backward pass gets there."""

    values: Tensor | None = None


class Counterpart(NamedTuple):
    # In the reference's layout. Only a pair that is sure has another shape.
    values: Tensor
    name: str
    # How the two were paired, unless they are namesakes.
    about: _core.About | None = None
    # Which elements the run has, unless it has all.
    present: Tensor | None = None
    findings: Sequence[Finding] = ()
    gradient: Gradient | None = None


class Run(Protocol):
    # How it stores the weights that have the reference's names.
    formats: dict[str, Format]
    # The modules whose inputs get gradients of their own.
    leaves: set[str]

    def inputs(self, module_name: str, points: Sequence[Point]) -> Mapping[str, Counterpart]:
        """A module of the reference begins. The result is by `Point.name`, and holds until the next call."""

    def outputs(self, module_name: str, points: Sequence[Point]) -> Mapping[str, Counterpart]:
        """The innermost one ends."""

    def precision(self) -> Precision:
        """What holds up to the run's next tensor."""

    def next_name(self) -> str | None:
        """That tensor's name, if the run has names of its own."""

    def integers(self) -> Iterable[Tensor]:
        """The integer tensors that it shows next."""
