"""Makes the calls that the library's checker asks for. It chooses no case and judges nothing."""

import contextlib
import random
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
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
    describe_input,
    describe_result,
    is_same_tensor,
    results_in,
    tensor_at,
)
from ._core import Error

Function = Callable[..., Any]


@contextlib.contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Seeds the generators of PyTorch, NumPy and Python, and puts their states back afterwards."""
    seed %= 2**32
    generators = [torch.default_generator, *(torch.cuda.default_generators if torch.cuda.is_initialized() else ())]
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
        self.count = len(given) if isinstance(given, tuple | list) else 1
        with_paths, self.structure = tree_flatten_with_path(
            tuple(given) if isinstance(given, tuple | list) else (given,)
        )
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
        return f"argument {path[0].idx}{keystr(path[1:])}"

    def describe(self, writes: Sequence[int]) -> list[Described]:
        return [
            describe_input(tensor, self.name_of(at), paths[0][0].idx, any(path[0].idx in writes for path in paths))
            for at, (tensor, paths) in enumerate(zip(self.tensors, self.paths, strict=True))
        ]

    def others(self) -> str:
        return repr([leaf for at, leaf in enumerate(self.leaves) if at not in self.places])

    def with_tensors(self, tensors: Sequence[Tensor]) -> Sequence[Any]:
        leaves = [tensors[self.places[at]] if at in self.places else leaf for at, leaf in enumerate(self.leaves)]
        return tree_unflatten(leaves, self.structure)  # type: ignore[no-any-return]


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

    def run(self, function: Function, tensors: list[Tensor]) -> object:
        for tensor, given in zip(tensors, self.arguments.tensors, strict=True):
            tensor.requires_grad_(given.requires_grad)
        return function(*self.arguments.with_tensors(tensors))

    def name_of_result(self, at: int, count: int) -> str:
        return "the result" if count == 1 else f"result {at}"

    def call(self, function: Function, placed: Sequence[Placed], watch: Any) -> Answer:
        tensors = [tensor_at(each) for each in placed]
        try:
            with watch:
                returned = self.run(function, tensors)
        except Exception as problem:
            return Answer(refusal=refusal_for(problem))
        results = results_in(returned)
        return Answer(
            [describe_result(each, self.name_of_result(at, len(results)), tensors) for at, each in enumerate(results)]
        )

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

    def backward(self) -> "Backward | str":
        if self.writes:
            return "it writes into its arguments"
        found = Backward(self.kernel, self.reference, self.inputs, (), self.typical)
        try:
            return found.find_gradients() or found
        except Error:
            raise
        except Exception as problem:
            return found if found.is_asked_for and found.wanted else f"it has no backward pass: {refusal_for(problem)}"


def has_own_backward(results: Iterable[Tensor]) -> bool:
    """Whether the author wrote any part of it. The rest is PyTorch's, and right."""
    waiting, seen = [each.grad_fn for each in results], set()
    while waiting:
        node = waiting.pop()
        if isinstance(node, torch.autograd.function.BackwardCFunction):
            return True
        if node is not None and node not in seen:
            seen.add(node)
            waiting.extend(earlier for earlier, _ in node.next_functions)
    return False


def gradients_of(
    results: Sequence[Tensor], seeds: Sequence[Tensor], inputs: Sequence[Tensor]
) -> Sequence[Tensor | None]:
    """`torch.autograd.grad` would hide the backward pass from a `KernelWatch`."""
    engine: Any = torch.autograd.Variable._execution_engine
    arguments = (tuple(results), tuple(seeds), False, False, tuple(inputs))
    return engine.run_backward(*arguments, allow_unreachable=True, accumulate_grad=False)  # type: ignore[no-any-return]


class Backward(Subject):
    """Its inputs end with a gradient for each result that has one, and its results are the gradients of the inputs."""

    is_asked_for = False
    # Places among the tensors, and among the results.
    wanted: Sequence[int] = ()
    differentiable: Sequence[int] = ()

    def forward(self, function: Function, tensors: Sequence[Tensor], wanted: Sequence[int]) -> list[Any]:
        for at in wanted:
            tensors[at].requires_grad_()
        with torch.enable_grad():  # type: ignore[no-untyped-call]
            return results_in(function(*self.arguments.with_tensors(tensors)))

    def copies(self) -> list[Tensor]:
        return [each.detach().clone() for each in self.arguments.tensors]

    def find_gradients(self) -> str:
        """Says why there are none to check. If no input asks for one, the kernel's own backward pass chooses."""
        tensors = self.copies()
        wanted = [at for at, each in enumerate(self.arguments.tensors) if each.requires_grad]
        self.is_asked_for = bool(wanted)
        wanted = wanted or [at for at, each in enumerate(tensors) if each.is_floating_point() and each.itemsize > 1]
        results = self.forward(self.kernel, tensors, wanted)
        self.differentiable = [at for at, each in enumerate(results) if getattr(each, "grad_fn", None) is not None]
        results = [results[at] for at in self.differentiable]
        if not results:
            return "its results have no gradient"
        if not self.is_asked_for:
            if not has_own_backward(results):
                return "it has no backward pass of its own, and no input requires a gradient"
            found = gradients_of(results, [torch.ones_like(each) for each in results], [tensors[at] for at in wanted])
            wanted = [at for at, gradient in zip(wanted, found, strict=True) if gradient is not None]
        self.wanted = wanted
        return "" if wanted else "its backward pass gives no gradient"

    def further_inputs(self) -> list[Described]:
        results = self.forward(self.kernel, self.copies(), self.wanted)
        seeds = {at: torch.randn_like(results[at], memory_format=torch.contiguous_format) for at in self.differentiable}
        return [describe_input(each, f"the gradient of result {at}", -1, True) for at, each in seeds.items()]

    def run(self, function: Function, tensors: list[Tensor]) -> object:
        count = len(self.arguments.tensors)
        results = self.forward(function, tensors[:count], self.wanted)
        chosen = [results[at] for at in self.differentiable]
        seeds = [seed.to(result) for seed, result in zip(tensors[count:], chosen, strict=True)]
        found = gradients_of(chosen, seeds, [tensors[at] for at in self.wanted])
        return [
            torch.zeros_like(tensors[at]) if each is None else each for at, each in zip(self.wanted, found, strict=True)
        ]

    def name_of_result(self, at: int, count: int) -> str:
        return f"the gradient of {self.arguments.name_of(self.wanted[at])}"
