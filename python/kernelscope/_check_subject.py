"""Makes the calls that the library's checker asks for. It chooses no case and judges nothing."""

import contextlib
import random
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import keystr, tree_flatten_with_path, tree_unflatten

from ._check_tensors import (
    Answer,
    Described,
    Guard,
    KernelWatch,
    Placed,
    UnusableResult,
    describe_input,
    describe_result,
    in_order_of,
    is_same_tensor,
    results_in,
    tensor_at,
)

Function = Callable[..., Any]


@contextlib.contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Seeds the generators of PyTorch, NumPy and Python, and puts their states back afterwards."""
    seed %= 2**32
    # There are none for GPUs until one has started.
    generators = [torch.default_generator, *torch.cuda.default_generators]
    with contextlib.ExitStack() as restore:
        for generator in generators:
            restore.callback(generator.set_state, generator.get_state())
            generator.manual_seed(seed)
        restore.callback(random.setstate, random.getstate())
        random.seed(seed)
        if numpy := sys.modules.get("numpy"):
            restore.callback(numpy.random.set_state, numpy.random.get_state())
            numpy.random.seed(seed)
        yield


def refusal_for(problem: Exception) -> str:
    return f"{type(problem).__name__}: {problem}".removesuffix(": ")


class Arguments:
    """What `inputs` returned: its distinct tensors, and how to put others in their places."""

    def __init__(self, given: object) -> None:
        self.keywords = list(given) if isinstance(given, Mapping) else []
        given = tuple(given.values()) if isinstance(given, Mapping) else given
        values = tuple(given) if isinstance(given, tuple | list) else (given,)
        self.count = len(values)
        with_paths, self.structure = tree_flatten_with_path(values)
        self.leaves = [leaf for _, leaf in with_paths]
        self.tensors: list[Tensor] = []
        # For each tensor, the paths that lead to it. For each leaf that is one, its place among the tensors.
        self.paths: list[list[Any]] = []
        self.places: dict[int, int] = {}
        for at, (path, leaf) in enumerate(with_paths):
            if isinstance(leaf, Tensor):
                self.places[at] = self.place_of(leaf)
                self.paths[self.places[at]].append(path)

    def place_of(self, tensor: Tensor) -> int:
        for at, known in enumerate(self.tensors):
            if is_same_tensor(known, tensor):
                return at
        self.tensors.append(tensor)
        self.paths.append([])
        return len(self.tensors) - 1

    def name_of(self, at: int) -> str:
        path = self.paths[at][0]
        return f"argument {self.keywords[path[0].idx] if self.keywords else path[0].idx}{keystr(path[1:])}"

    def describe(self, writes: Sequence[int]) -> list[Described]:
        return [
            describe_input(tensor, self.name_of(at), paths[0][0].idx, any(path[0].idx in writes for path in paths))
            for at, (tensor, paths) in enumerate(zip(self.tensors, self.paths, strict=True))
        ]

    def others(self) -> str:
        return repr([leaf for at, leaf in enumerate(self.leaves) if at not in self.places])

    def give_to(self, function: Function, tensors: Sequence[Tensor]) -> object:
        leaves = [tensors[self.places[at]] if at in self.places else leaf for at, leaf in enumerate(self.leaves)]
        values = tree_unflatten(leaves, self.structure)
        return function(**dict(zip(self.keywords, values, strict=True))) if self.keywords else function(*values)


class Subject:
    def __init__(
        self, kernel: Function, reference: Function, inputs: Function, writes: Sequence[int], typical: Arguments
    ) -> None:
        self.kernel, self.reference, self.inputs, self.writes = kernel, reference, inputs, writes
        self.typical = self.arguments = typical
        self.gpu = next((each.device for each in typical.tensors if each.is_cuda), None)
        self.side: Any = None
        # None until the kernel has been watched once.
        self.lends_tensors: bool | None = None
        self.result_names: list[str] = []
        # What the user should know of the backward pass.
        self.notes: list[str] = []

    def make_inputs(self, sizes: Iterable[tuple[str, int]], seed: int) -> Answer:
        try:
            with seeded(seed):
                self.arguments = Arguments(self.inputs(**dict(sizes)))
                more = self.further_inputs()
        except Exception as problem:
            return Answer(refusal=refusal_for(problem))
        return Answer([*self.arguments.describe(self.writes), *more], None, self.arguments.others())

    def further_inputs(self) -> list[Described]:
        return []

    def allocate(self, size: int, gpu: int | None) -> Tensor:
        return torch.empty(size, dtype=torch.uint8, device="cpu" if gpu is None else gpu)

    def forward(self, function: Function, tensors: Sequence[Tensor]) -> dict[str, Any]:
        results = results_in(self.arguments.give_to(function, tensors))
        if function is self.reference:
            self.result_names = list(results)
        return in_order_of(self.result_names, results)

    def run(self, function: Function, tensors: list[Tensor]) -> dict[str, Any]:
        for tensor, given in zip(tensors, self.arguments.tensors, strict=True):
            tensor.requires_grad_(given.requires_grad)
        return self.forward(function, tensors)

    def call(self, function: Function, placed: Sequence[Placed], watch: Any) -> Answer:
        tensors = [tensor_at(each) for each in placed]
        try:
            with watch:
                results = self.run(function, tensors)
        except UnusableResult:
            raise
        except Exception as problem:
            return Answer(refusal=refusal_for(problem))
        return Answer([describe_result(each, name, tensors) for name, each in results.items()])

    def call_reference(self, placed: Sequence[Placed]) -> Answer:
        return self.call(self.reference, placed, contextlib.nullcontext())

    def call_kernel(self, placed: Sequence[Placed], stream: int, guard: Guard | None) -> Answer:
        watch = KernelWatch(guard)
        is_watched = guard is not None or self.lends_tensors is None
        is_aside = self.side is not None and stream == self.side.cuda_stream
        with torch.cuda.stream(self.side) if is_aside else contextlib.nullcontext():
            answer = self.call(self.kernel, placed, watch if is_watched else contextlib.nullcontext())
        watch.guard = None  # It lives only as long as this call.
        is_foreign = any(not isinstance(each.owner, Tensor) for each in answer.tensors)
        self.lends_tensors = bool(self.lends_tensors) or watch.lends_tensors or is_foreign
        return answer

    def side_stream(self) -> int:
        self.side = self.side or torch.cuda.Stream(self.gpu)  # type: ignore[no-untyped-call]
        return int(self.side.cuda_stream)

    def why_no_graph(self) -> str:
        """Another library's streams would be drawn into the capture, and it may not survive that."""
        return "it lends its tensors to another library" if self.lends_tensors else ""

    def backward(self) -> "Subject | str":
        """Or why there is none to check."""
        from ._check_backward import backward_of

        return backward_of(self)
