"""Pairs the operations of a second run with those of a recording, and finds where the two part."""

import collections
import dataclasses
from typing import Any

from torch import Tensor

from . import _invariance_bits as bits
from ._invariance_bits import NO_BATCH, WHOLE, Batch, Difference, Place
from ._invariance_watch import Operation, Recording, Site, Value, Watch
from ._replay_operators import Does

# These round nothing. Along the batch they may rightly put a row elsewhere.
EXACT = (Does.MOVE, Does.CREATE, Does.LOOK_UP)


@dataclasses.dataclass
class Match:
    first: Operation
    second: Operation
    # Where the second run's operands hold the first's. None for each that does not.
    places: list[Place | None]
    equal_scalars: bool
    equal_results: list[bool] = dataclasses.field(default_factory=list)
    # The places where each result should have held the first run's.
    expected: list[list[Place]] = dataclasses.field(default_factory=list)
    # The results that differ through the operation's own doing.
    faulty: list[int] = dataclasses.field(default_factory=list)
    difference: Difference | None = None

    @property
    def equal_inputs(self) -> bool:
        return self.equal_scalars and len(self.first.operands) == len(self.second.operands) and all(self.places)

    @property
    def is_certain(self) -> bool:
        return self.equal_inputs or all(self.equal_results)

    @property
    def is_replaced(self) -> bool:
        """Whether there was a copy to put in the place of each faulty result."""
        return all(self.equal_results[at] for at in self.faulty)

    def agreement(self) -> tuple[bool, int, int]:
        return self.equal_inputs, sum(self.equal_results), sum(place is not None for place in self.places)

    def combines_rows(self, result: int) -> bool:
        keeps_batch = self.first.results[result].shape != self.second.results[result].shape
        return not keeps_batch and any(place is not None and place is not WHOLE for place in self.places)


def is_same_size(first: Any, second: Any, batch: Batch) -> bool:
    if isinstance(first, list | tuple) and isinstance(second, list | tuple) and len(first) == len(second):
        return all(is_same_size(*pair, batch) for pair in zip(first, second, strict=True))
    return second in (first, first * batch.size)


def differing_scalars(first: Operation, second: Operation, batch: Batch) -> list[str]:
    def is_same(name: str) -> bool:
        ours, theirs = first.scalars.get(name), second.scalars.get(name)
        if ours is None or theirs is None:
            return False
        return is_same_size(ours.value, theirs.value, batch) if ours.is_size else repr(ours) == repr(theirs)

    return [name for name in first.scalars | second.scalars if not is_same(name)]


def is_real(value: Value) -> bool:
    return value.dtype.is_floating_point or value.dtype.is_complex


class Comparing(Watch):  # type: ignore[no-untyped-call, unused-ignore]
    """Where a result differs although the inputs are equal, it puts the recorded one in its place. The operations
    that follow then have equal inputs again, and each is judged on its own."""

    def __init__(self, recording: Recording, batch: Batch) -> None:
        super().__init__(recording.clears)
        self.recording, self.batch = recording, batch
        self.at_site: dict[Site, list[Operation]] = collections.defaultdict(list)
        for operation in recording.operations:
            self.at_site[operation.site].append(operation)
        self.visits: collections.Counter[Site] = collections.Counter()
        self.next_open: collections.Counter[Site] = collections.Counter()
        # By the index of the recorded operation.
        self.matches: dict[int, Match] = {}
        self.candidates: dict[int, Match] = {}

    def before(self, operation: Operation, operands: list[Tensor]) -> None:
        # A loop may take more turns in a batch, as one over experts does.
        site, self.candidates = operation.site, {}
        for turn in {self.visits[site], self.next_open[site]}:
            for first in self.at_site.get(site, [])[turn : turn + 1]:
                if first.index not in self.matches or not self.matches[first.index].is_certain:
                    self.candidates[turn] = self.match_inputs(first, operation, operands)

    def match_inputs(self, first: Operation, second: Operation, operands: list[Tensor]) -> Match:
        places: list[Place | None] = [None] * len(first.operands)
        for at, (value, tensor) in enumerate(zip(first.operands, operands, strict=False)):
            alone = value.fingerprint
            if alone is None or not bits.is_comparable(alone, tensor):
                continue
            # Operands are equal only if they hold the row at the same indices.
            inherited = bits.inherited_places(alone.shape, bits.as_real(tensor).shape, filter(None, places))
            if inherited:
                places[at] = bits.first_holding(inherited[:1], alone, tensor)
            else:
                places[at] = bits.locate(alone, tensor, self.batch)
        return Match(first, second, places, not differing_scalars(first, second, self.batch))

    def after(self, operation: Operation, results: list[Tensor]) -> None:
        self.visits[operation.site] += 1
        candidates = [each for each in sorted(self.candidates.items()) if len(each[1].first.results) == len(results)]
        for _, match in candidates:
            for value, tensor in zip(match.first.results, results, strict=True):
                self.match_result(match, value, tensor)
        if not candidates:
            return
        turn, match = max(candidates, key=lambda each: each[1].agreement())
        earlier = self.matches.get(match.first.index)
        if earlier and earlier.agreement() >= match.agreement():
            return
        self.matches[match.first.index] = match
        if match.is_certain:
            self.next_open[operation.site] = turn + 1
        for at, tensor in enumerate(results):
            if not match.equal_results[at] and match.expected[at]:
                self.examine(match, at, tensor)

    def match_result(self, match: Match, value: Value, tensor: Tensor) -> None:
        alone = value.fingerprint
        if alone is None or not bits.is_comparable(alone, tensor):
            match.expected.append([])
            match.equal_results.append(False)
            return
        shape = bits.as_real(tensor).shape
        inherited = bits.inherited_places(alone.shape, shape, filter(None, match.places))
        match.expected.append(inherited or bits.regular_places(alone.shape, shape, self.batch))
        # A search of the whole batch could find the bits in another row, with the same token or random numbers.
        if match.first.does is Does.DRAW or (inherited and match.equal_inputs and match.first.does not in EXACT):
            place = bits.first_holding(match.expected[-1], alone, tensor)
        else:
            place = bits.locate(alone, tensor, self.batch)
        match.equal_results.append(place is not None)

    def examine(self, match: Match, at: int, tensor: Tensor) -> None:
        is_faulty = self.is_faulty(match, at)
        if is_faulty:
            match.faulty.append(at)
        copy = match.first.results[at].copy
        if copy is None:
            return
        difference = bits.least_difference(match.expected[at], copy, tensor)
        match.difference = match.difference or difference
        if is_faulty:
            bits.overwrite(difference.place, copy, tensor)
            match.equal_results[at] = True

    def is_faulty(self, match: Match, at: int) -> bool:
        """Whether a result that differs is a fault by itself. Any other is one only if it reaches an output."""
        operation = match.first
        # The later results of a forward operator include workspaces and padding that nothing initialises.
        if not match.equal_inputs or (at > 0 and "backward" not in operation.site.operator):
            return False
        if self.batch == NO_BATCH:
            return True
        # Indices count from the start of the batch, and a loss or a statistic may be meant to cover all of it.
        rounds = operation.does not in (*EXACT, Does.CHOOSE)
        computes = rounds and (bool(operation.operands) or operation.does is Does.DRAW)
        return computes and is_real(operation.results[at]) and not match.combines_rows(at)

    def faults(self) -> list[Match]:
        return [match for _, match in sorted(self.matches.items()) if match.faulty]

    def equal_operations(self) -> int:
        return sum(match.equal_results[0] for match in self.matches.values())

    def unequal_operands(self, match: Match) -> list[Value]:
        """Without integers that describe the whole batch, as the number of tokens for each expert does."""
        theirs = [each.shape for each in match.second.operands]
        return [
            value
            for at, value in enumerate(match.first.operands)
            if not match.places[at] and (self.batch == NO_BATCH or is_real(value) or theirs[at:][:1] != [value.shape])
        ]

    def unequal_ancestors(self, output: Value) -> list[Operation]:
        """The recorded operations that reach the output through values of which none was found in this run."""
        reached: dict[int, Operation] = {}
        pending = [output]
        while pending:
            for index, result in pending.pop().sources:
                operation, match = self.recording.operations[index], self.matches.get(index)
                if index in reached or operation.is_opaque or (match and match.equal_results[result]):
                    continue
                reached[index] = operation
                pending += self.unequal_operands(match) if match else operation.operands
        return [reached[index] for index in sorted(reached)]

    def first_cause(self, output: Value) -> Operation | None:
        """The first of those, but for arithmetic on indices and copies that one run makes and the other does not."""

        def is_telling(operation: Operation) -> bool:
            if operation.index not in self.matches and operation.does in EXACT:
                return False
            return any(map(is_real, operation.operands + operation.results))

        ancestors = self.unequal_ancestors(output)
        return next(filter(is_telling, ancestors), ancestors[0] if ancestors else None)
