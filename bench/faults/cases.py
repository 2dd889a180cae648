"""The folder of cases that score.py reads: NNN/{reference,run}.safetensors and answers.json."""

from __future__ import annotations

import json
import os
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from safetensors.numpy import save_file

Stored = dict[str, NDArray[Any]]
"""Tensors by name, in execution order, in the dtypes that they are saved in."""

MIN_STRENGTH = 3.0
MAX_STRENGTH = 1e9


@dataclass(frozen=True)
class Answer:
    """What a tool should say. In `arguments`, "{case}" stands for the case's folder.

    `quantised_or_hidden` marks a clean run on which "undecided" is a fair verdict: it has quantisation that
    nothing declares, or its trace leaves operations out. `wanted` is what a useful explanation would say.
    """

    precision: str
    first_fault: str | None = None
    fault: str | None = None
    pattern: str | None = None
    strength: float | None = None
    every_layer: bool = False
    arguments: tuple[str, ...] = ()
    note: str | None = None
    quantised_or_hidden: bool = False
    wanted: str | None = None


def fault_strength(reference: NDArray[Any], clean: NDArray[Any], faulty: NDArray[Any]) -> float:
    """The faulty error over the clean error: the larger of the L2 and the maximum ratio."""
    if not np.isfinite(faulty).all():
        return MAX_STRENGTH
    noise, error = ((x.astype(np.float64) - reference).ravel() for x in (clean, faulty))
    ratios = [float(np.linalg.norm(error, p)) / max(float(np.linalg.norm(noise, p)), 1e-30) for p in (2, np.inf)]
    return min(float(max(ratios)), MAX_STRENGTH)


def first_change(clean: Stored, run: Stored) -> str | None:
    return next((name for name in run if run[name].tobytes() != clean[name].tobytes()), None)


def stored_as(trace: Stored, dtype: type) -> Stored:
    return {name: value if value.dtype.kind in "iub" else value.astype(dtype) for name, value in trace.items()}


class CaseFolder:
    """Writes cases, and hard-links the references and baselines that they share."""

    def __init__(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self._folder = folder
        self._answers: dict[str, dict[str, Any]] = {}
        # Holding each trace keeps its id from being reused.
        self._shared: dict[int, tuple[Stored, Path]] = {}

    def __len__(self) -> int:
        return len(self._answers)

    def add(
        self, reference: Stored, run: Stored, answer: Answer, baseline: Stored | None = None, name: str = ""
    ) -> None:
        name = name or f"{len(self):03}"
        (self._folder / name).mkdir()
        self.save(run, self._folder / name / "run.safetensors")
        for role, trace in (("reference", reference), ("baseline", baseline)):
            path = self._folder / name / f"{role}.safetensors"
            if trace is None:
                continue
            if (original := self._shared.setdefault(id(trace), (trace, path))[1]) == path:
                self.save(trace, path)
            else:
                os.link(original, path)
        self._answers[name] = asdict(answer)

    def finish(self) -> None:
        (self._folder / "answers.json").write_text(json.dumps(dict(sorted(self._answers.items())), indent=1) + "\n")

    @staticmethod
    def save(trace: Stored, path: Path) -> None:
        tensors = {name: np.ascontiguousarray(value) for name, value in trace.items()}
        save_file(tensors, path, metadata={"kernelscope.order": json.dumps(list(trace))})
