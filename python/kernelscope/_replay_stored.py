"""A run that is a trace. It is paired with a trace of the reference by the stages of `diff`."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from . import _core
from ._load import Path
from ._replay_formats import F64, Format, coarsest, find_format
from ._replay_precision import Precision
from ._replay_run import Counterpart, Point
from ._replay_seams import Finding

# What a trace of the reference holds besides the tensors of its modules.
MODEL_INPUT = re.compile(r"(input|(decoder_)?tokens:\w*positions)(:.*|#\d+)?")
# A choice is looked for among so many of the next tensors, as a router gives its scores and weights first.
LOOK_AHEAD = 4
INTEGERS = re.compile(r"[iu]\d+")


def format_in(entry: str) -> tuple[str, Format | None]:
    """Of NAME=FORMAT."""
    name, _, form = entry.rpartition("=")
    return name, find_format(form)


def stored_format(fields: Mapping[str, Any]) -> str:
    """The bits of values that are equal on both sides say nothing of the arithmetic."""
    return str(fields["stored_as"] if fields["error"] > 0 else fields["dtype"])


def precision_of(fields: Mapping[str, Any], known: Mapping[str, Format]) -> Precision:
    stored = find_format(stored_format(fields))
    precision = Precision().allowing(stored if stored and stored.dtype else None)
    for name in fields["precisions"]:
        precision = precision.allowing(find_format(name))
    for name, form in map(format_in, fields["weights"]):
        if "cache" in name:
            precision = precision._replace(cache=coarsest(precision.cache, form))
        elif name not in known:
            precision = precision._replace(weights=coarsest(precision.weights, form))
    return precision


def narrowest(values: Tensor, fields: Mapping[str, Any]) -> Tensor:
    """The values in the dtype that the run rounded them to."""
    if INTEGERS.fullmatch(fields["dtype"]) or fields["dtype"] == "bool":
        return values.long()
    dtypes = {"e4m3fn": torch.float8_e4m3fn, "e5m2": torch.float8_e5m2}
    for name in (stored_format(fields), fields["dtype"]):
        dtype = dtypes.get(name) or (find_format(name) or F64).dtype or torch.float32
        # The name may come from the reference's bits, and a sum over ranks is rounded once more by this.
        if name == fields["dtype"] or torch.equal(values.to(dtype).double().nan_to_num(), values.nan_to_num()):
            return values.to(dtype)
    return values


class StoredRun:
    def __init__(self, reference_trace: Path, run: Path, map: Path | None, weight_names: frozenset[str]) -> None:
        self.path = os.fsdecode(run)
        self.paired = _core.Counterparts(os.fsdecode(reference_trace), self.path, os.fsdecode(map or ""))
        self.fields = self.paired.all()
        self.places = {
            fields["reference_name"]: at
            for at, fields in enumerate(self.fields)
            if not MODEL_INPUT.fullmatch(fields["reference_name"])
        }
        self.order = list(self.places.values())
        self.next = 0
        entries = [format_in(entry) for fields in self.fields for entry in fields["weights"]]
        self.formats = {name: form for name, form in entries if form is not None and name in weight_names}
        self.last = Precision()
        self.has_inputs = len(self.places) < len(self.fields)
        self.leaves: set[str] = set()
        self.kinds_found: set[str] = set()

    def refuse_other_inputs(self, given: Mapping[str, Any]) -> None:
        """`given` is the trace of the reference."""
        for at, fields in enumerate(self.fields):
            name = fields["reference_name"]
            if not MODEL_INPUT.fullmatch(name) or fields["guessed"] or "positions" in name or not fields["has_values"]:
                continue
            theirs, present = self.read(at)
            own = torch.tensor(given[name].astype("float64"))
            form = None if INTEGERS.fullmatch(fields["dtype"]) else find_format(fields["stored_as"])
            limits = torch.finfo(form.dtype or torch.float8_e5m2) if form else None
            rtol, atol = (limits.eps, limits.eps * limits.tiny) if limits else (0, 0)
            wrong = present & ~torch.isclose(theirs, own, rtol, atol, equal_nan=True)
            if wrong.any():
                index = wrong.nonzero()[0].tolist()
                values = f"{theirs[tuple(index)]:g} at {index}, where the reference is given {own[tuple(index)]:g}"
                raise self.other_inputs(f'its "{_core.printable(fields["name"])}" has {values}')
        if self.paired.fed_other_tokens():
            raise self.other_inputs("it was fed other tokens")

    def other_inputs(self, evidence: str) -> _core.Error:
        return _core.Error(f"replay: the run {_core.printable(self.path)} had other inputs: {evidence}")

    def read(self, at: int) -> tuple[Tensor, Tensor]:
        shape = self.fields[at]["shape"]
        values = torch.zeros(shape, dtype=torch.float64, device="cpu")
        present = torch.zeros(shape, dtype=torch.bool, device="cpu")
        self.paired.read(at, values.data_ptr(), present.data_ptr())
        return values, present

    def findings(self, fields: Mapping[str, Any]) -> list[Finding]:
        """Replicas that disagree go on doing so, so each kind of fault in the layout is given once."""
        found = [] if fields["guessed"] else fields["faults"]
        new = [fault for fault in found if fault["evidence"]["kind"] not in self.kinds_found]
        self.kinds_found |= {fault["evidence"]["kind"] for fault in new}
        return [Finding(fault["pattern"], fault["measured"], (), fault["evidence"]) for fault in new]

    def take(self, module_name: str, points: Sequence[Point]) -> dict[str, Counterpart]:
        found = {}
        for name, stored_name, own in points:
            if (at := self.places.get(stored_name)) is None:
                continue
            fields = self.fields[at]
            while self.next < len(self.order) and self.order[self.next] <= at:
                self.next += 1
            # The reference may have made other choices when it ran alone, and so had other shapes.
            if fields["shape"] != ((*own.shape, 2) if own.is_complex() else tuple(own.shape)):
                continue
            values, present = self.read(at)
            values = narrowest(values, fields)
            if own.is_complex():
                values, present = torch.view_as_complex(values.to(own.real.dtype)), present.all(-1)
            if values.is_floating_point():
                self.last = Precision().allowing(precision_of(fields, self.formats).arithmetic)
            partly = None if bool(present.all()) else present
            found[name] = Counterpart(values, fields["name"], fields["about"], partly, self.findings(fields))
        return found

    inputs = outputs = take

    def upcoming(self) -> list[int]:
        return self.order[self.next : self.next + LOOK_AHEAD]

    def precision(self) -> Precision:
        floats = [at for at in self.upcoming() if not INTEGERS.fullmatch(self.fields[at]["dtype"])]
        if not floats:
            return self.last
        return precision_of(self.fields[floats[0]], self.formats).allowing(self.last.arithmetic)

    def next_name(self) -> str | None:
        return next((self.fields[at]["name"].partition("#")[0] for at in self.upcoming()), None)

    def integers(self) -> Iterator[Tensor]:
        for at in self.upcoming():
            if INTEGERS.fullmatch(self.fields[at]["dtype"]):
                values, present = self.read(at)
                yield torch.where(present, values, -1).long()
