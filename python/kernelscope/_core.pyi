from collections.abc import Callable, Sequence
from typing import Any

version: str

class Error(RuntimeError): ...

class View:
    def __init__(
        self, address: int, dtype: str, shape: Sequence[int], strides: Sequence[int], gpu: int | None, /
    ) -> None: ...
    def named(self, names: Sequence[str], /) -> View: ...
    @property
    def dtype(self) -> str: ...
    @property
    def shape(self) -> tuple[int, ...]: ...

class Comparison:
    def ok(self) -> bool: ...
    def fields(self) -> dict[str, Any]: ...

class Tracer:
    def __init__(self, folder: str, overwrite: bool, rank: int | None, world_size: int | None, /) -> None: ...
    def finish(self) -> dict[str, Any]: ...

class Memory: ...

class Stored:
    def read(self) -> dict[str, Any]: ...

class About:
    def __init__(self, name: str, source: str, /) -> None: ...

class Counterparts:
    def __init__(self, reference: str, run: str, map: str, /) -> None: ...
    def all(self) -> tuple[dict[str, Any], ...]: ...
    def fed_other_tokens(self) -> bool: ...
    def read(self, index: int, values: int, present: int, /) -> None: ...

class StepChecker:
    def check(
        self,
        about: About,
        expected: View,
        actual: View,
        noise: Sequence[View],
        noise_with_quantised_inputs: Sequence[View],
        rounding: str,
        precision: str,
        may_be_quantised: bool,
        is_declared: bool,
        op: str,
        inputs: Sequence[str],
        weights: Sequence[str],
        stream: int,
        /,
    ) -> bool: ...
    def __len__(self) -> int: ...
    def add_fault(
        self, position: int, pattern: str, measured: Sequence[str], guesses: Sequence[str], evidence: dict[str, Any], /
    ) -> None: ...
    def add_note(self, kind: str, name: str, text: str, to_settle: str, /) -> None: ...
    def report(
        self,
        paired: Counterparts | None,
        reference: str,
        run: str,
        only_in_reference: Sequence[str],
        checked_share: float,
        require_decided: bool,
        /,
    ) -> dict[str, Any]: ...

def dtype_bits(name: str, /) -> int: ...
def printable(text: str, /) -> str: ...
def read_dlpack(capsule: object, /) -> dict[str, Any]: ...
def summarize(tensor: View, stream: int, /) -> dict[str, Any]: ...
def compare(
    reference: View,
    run: View,
    rtol: float | None,
    atol: float | None,
    equal_nan: bool,
    arithmetic: str | None,
    stream: int,
    /,
) -> Comparison: ...
def explain(reference: View, run: View, stream: int, /) -> dict[str, Any]: ...
def to_string(
    tensor: View,
    slice: str,
    row_sums: bool,
    notation: int,
    digits: int | None,
    threshold: int,
    edge_items: int,
    line_width: int,
    stream: int,
    /,
) -> str: ...
def tracing() -> bool: ...
def record(
    name: str,
    tensor: View,
    stream: int,
    rows: int,
    rows_tensor: View | None,
    precision: str,
    file: str,
    line: int,
    lineage: tuple[str, Sequence[tuple[str, int]], Sequence[str], str, str, str, int],
    /,
) -> None: ...
def offer_rank(rank: int, world_size: int, /) -> None: ...
def admit_loss(reason: str, /) -> None: ...
def admit_interruption(reason: str, /) -> None: ...
def finish_at_exit() -> None: ...
def trace_step(stream: int, /) -> None: ...
def matches_globs(globs: str, name: str, /) -> bool: ...
def load(path: str, dtype: str | None, shape: Sequence[int] | None, /) -> dict[str, Any]: ...
def check_page_path(path: str, inputs: Sequence[str], /) -> None: ...
def write_page(path: str, page: bytes, /) -> None: ...
def diff(
    reference: str,
    run: str,
    exact: bool,
    strict: bool,
    baseline: str,
    precision: Sequence[str],
    map: str,
    dtype: str | None,
    shape: Sequence[int] | None,
    require_decided: bool,
    /,
) -> dict[str, Any]: ...
def devices() -> dict[str, Any]: ...
def benchmark(
    call: Callable[[], object],
    flops: float,
    bytes: float,
    dtype: str,
    cold: bool | None,
    where: int | None,
    uncertainty: float,
    max_seconds: float,
    stream: int,
    /,
) -> dict[str, Any]: ...
def synchronize(gpu: int, stream: int, /) -> None: ...

class ComparedWeights:
    def __init__(
        self, reference: Sequence[tuple[str, View]], run: str | Sequence[tuple[str, View]], precision: Sequence[str], /
    ) -> None: ...
    def report(self) -> dict[str, Any]: ...
    def has_values(self, position: int, /) -> bool: ...
    def read(self, position: int, weight: View, /) -> None: ...
