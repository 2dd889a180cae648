"""A kernel's backward pass, as a subject of its own for the checker."""

import contextlib
from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch import Tensor

from ._check_subject import Function, Subject, refusal_for
from ._check_tensors import Described, describe_input


def nodes_behind(results: Iterable[Tensor]) -> set[Any]:
    waiting, seen = [each.grad_fn for each in results], set()
    while waiting:
        if (node := waiting.pop()) is not None and node not in seen:
            seen.add(node)
            waiting.extend(earlier for earlier, _ in node.next_functions)
    return seen


def has_gradient(result: object) -> bool:
    return isinstance(result, Tensor) and result.requires_grad


def gradients_of(seeded: Sequence[tuple[Tensor, Tensor]], inputs: Sequence[Tensor]) -> Sequence[Tensor | None]:
    """For pairs of a result and its gradient. `torch.autograd.grad` would hide the pass from a `KernelWatch`."""
    if not seeded:
        return [None] * len(inputs)
    engine: Any = torch.autograd.Variable._execution_engine
    arguments = (*zip(*seeded, strict=True), False, False, tuple(inputs))
    return engine.run_backward(*arguments, allow_unreachable=True, accumulate_grad=False)  # type: ignore[no-any-return]


class Backward(Subject):
    """Its inputs end with a gradient for each result that has one, and its results are the gradients of the inputs."""

    # Places among the tensors, and among the results.
    wanted: Sequence[int] = ()
    differentiable: Sequence[int] = ()

    def results_with_graph(self, function: Function, tensors: Sequence[Tensor]) -> list[Any]:
        for at in self.wanted:
            tensors[at].requires_grad_()
        with torch.enable_grad():
            return list(self.forward(function, tensors).values())

    def copies(self) -> list[Tensor]:
        return [each.detach().clone() for each in self.arguments.tensors]

    def further_inputs(self) -> list[Described]:
        results = self.results_with_graph(self.kernel, self.copies())
        seeds = {at: torch.randn_like(results[at], memory_format=torch.contiguous_format) for at in self.differentiable}
        return [describe_input(each, f"the gradient of result {at}", -1, True) for at, each in seeds.items()]

    def run(self, function: Function, tensors: list[Tensor]) -> dict[str, Any]:
        count = len(self.arguments.tensors)
        results = self.results_with_graph(function, tensors[:count])
        chosen = zip((results[at] for at in self.differentiable), tensors[count:], strict=True)
        seeded = [(result, seed.to(result)) for result, seed in chosen if has_gradient(result)]
        if not seeded and function is self.reference:
            raise RuntimeError("its results have no gradient")
        found = gradients_of(seeded, [tensors[at] for at in self.wanted])
        return {
            f"the gradient of {self.arguments.name_of(at)}": torch.zeros_like(tensors[at]) if each is None else each
            for at, each in zip(self.wanted, found, strict=True)
        }

    def take_what_is_asked_for(self) -> None:
        """A result that has a gradient on one side must have it on the other."""
        differentiable = set()
        for function in (self.reference, self.kernel):
            with contextlib.suppress(Exception):  # The cases will meet it again, and report it.
                results = self.results_with_graph(function, self.copies())
                differentiable |= {at for at, each in enumerate(results) if has_gradient(each)}
        self.differentiable = sorted(differentiable)

    def take_what_the_kernel_gives(self) -> str:
        """Says why there is nothing to check. Only a pass that the author wrote counts: the rest is PyTorch's."""
        tensors = self.copies()
        self.wanted = [at for at, each in enumerate(tensors) if each.is_floating_point() and each.itemsize > 1]
        try:
            results = self.results_with_graph(self.kernel, tensors)
        except Exception as problem:
            return f"it refuses inputs that require a gradient: {refusal_for(problem)}"
        self.differentiable = [at for at, each in enumerate(results) if has_gradient(each)]
        results = [results[at] for at in self.differentiable]
        if not any(isinstance(each, torch.autograd.function.BackwardCFunction) for each in nodes_behind(results)):
            return "it has no backward pass of its own, and no input requires a gradient"
        try:
            found = gradients_of(
                [(each, torch.ones_like(each)) for each in results], [tensors[at] for at in self.wanted]
            )
        except NotImplementedError:
            return "its backward pass is not implemented"
        except Exception:  # The cases will meet it again, and report it.
            return ""
        without = [at for at, each in zip(self.wanted, found, strict=True) if each is None]
        self.notes += [f"It gives no gradient for {self.arguments.name_of(at)}." for at in without]
        self.wanted = [at for at in self.wanted if at not in without]
        return "" if self.wanted else "its backward pass gives no gradient"


def backward_of(subject: Subject) -> Backward | str:
    found = Backward(subject.kernel, subject.reference, subject.inputs, (), subject.typical)
    found.notes, found.result_names = subject.notes, subject.result_names
    found.wanted = [at for at, each in enumerate(subject.typical.tensors) if each.requires_grad]
    if subject.writes:
        if found.wanted:
            subject.notes.append("No gradient was checked, since it writes into its arguments.")
        return "it writes into its arguments"
    if found.wanted:
        found.take_what_is_asked_for()
    elif why_not := found.take_what_the_kernel_gives():
        return why_not
    if isinstance(subject.kernel, torch.nn.Module) and any(each.requires_grad for each in subject.kernel.parameters()):
        subject.notes.append("The gradients of its parameters were not checked. To check them, pass them as inputs.")
    return found
