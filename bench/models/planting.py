"""Seeded runs of a model with no fault, one, or three."""

from __future__ import annotations

import gc
import itertools
import random
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from module_faults import KINDS, Fault, Kind
from runs import Inputs, Runs, use_other_kernels
from torch import nn

# A fault that moves its operation's output by fewer roundings than this is dropped.
LEAST_ROUNDINGS = 3
# The number of faults in each run. In int8 and fp8 runs, all but the linear layers are bf16.
PLAN = {"f16": (0, 0, 0, 1, 1, 1, 1, 1, 3), "bf16": (0, 0, 0, 1, 1, 1, 1, 1, 3), "int8": (0, 1, 3), "fp8": (0, 1, 3)}
# A kind that is too weak in this many modules gives its turn to the next.
PLACES_TRIED = 4


@dataclass(frozen=True)
class Case:
    name: str
    reference: nn.Module
    run: nn.Module  # It casts float inputs itself, so both models take the same arguments.
    inputs: Inputs
    expected: list[set[str]]  # For each fault, the module names that count as finding it.
    labels: list[str]  # For each fault, its kind, place and size.
    precision: dict[str, str]  # The modules whose operands are coarser than their dtype.


def draw(runs: Runs, kinds: Iterator[Kind], count: int, inputs: Inputs, rng: random.Random) -> list[Fault]:
    """Faults that are each large enough alone, and that show at different modules."""
    clean = runs.outputs((), inputs)
    called = [name for name in dict(clean) if name not in ("", "lm_head")]
    faults: list[Fault] = []
    taken: set[str] = set()
    while len(faults) < count:
        kind = next(kinds)
        places = [name for name in called if kind.fits(runs.model.get_submodule(name)) and name not in taken]
        for place in rng.sample(places, min(PLACES_TRIED, len(places))):
            fault = Fault(kind, place, rng.getrandbits(32))
            shown_at, size = runs.effect(clean, runs.outputs([fault], inputs))
            if size >= LEAST_ROUNDINGS and shown_at not in taken:
                faults.append(fault)
                taken |= {place, shown_at}
                break
    return faults


def planted(
    runs: Runs, kinds: Iterator[Kind], count: int, inputs: Inputs, rng: random.Random
) -> list[tuple[Fault, str, float]]:
    """Each fault with the module where it shows and its size, measured while the other faults are in place."""
    while count:
        faults = draw(runs, kinds, count, inputs, rng)
        with_all = runs.outputs(faults, inputs)
        others = ([other for other in faults if other is not fault] for fault in faults)
        effects = [runs.effect(runs.outputs(rest, inputs), with_all) for rest in others]
        if all(size >= LEAST_ROUNDINGS for _, size in effects):
            return [(fault, *effect) for fault, effect in zip(faults, effects, strict=True)]
    return []


def cases_of(
    name: str, reference: nn.Module, make_inputs: Callable[[random.Random], Inputs], seed: int, wanted: str = ""
) -> Iterator[Case]:
    """`wanted` is a regular expression, which is searched for in FORMAT/NUMBER/FAULTS."""
    reference = reference.eval().requires_grad_(False)
    rng = random.Random(f"{name} {seed}")
    turns = itertools.cycle(rng.sample(KINDS, len(KINDS)))
    for form, counts in PLAN.items():
        runs = Runs(reference, form)
        for number, count in enumerate(counts):
            if not re.search(wanted, f"{form}/{number}/{count}"):
                continue
            gc.collect()  # A planted module refers to itself, so only this frees earlier copies.
            inputs = make_inputs(rng)
            found = planted(runs, turns, count, inputs, rng)
            run: Any = runs.build([fault for fault, _, _ in found])
            # Later clean runs use other right kernels, so that they are not just the reference in a narrower dtype.
            if count == 0 and number >= 1:
                run.set_attn_implementation("eager")
            if count == 0 and number == 2:
                use_other_kernels(run)
            expected = [{fault.place, shown_at} for fault, shown_at, _ in found]
            labels = [f"{fault.kind.plant.__name__} at {fault.place}, {size:.1f} roundings" for fault, _, size in found]
            yield Case(f"{name}/{form}/{number}", reference, run, inputs, expected, labels, runs.declared)
