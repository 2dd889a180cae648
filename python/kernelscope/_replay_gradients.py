"""The backward pass of a live run, checked as its forward pass is."""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from ._core import Error
from ._from_torch import dense
from ._names import tensors_in
from ._replay_memory import Level, Memory, Origin
from ._replay_padding import padded_elements, without
from ._replay_precision import Precision
from ._replay_run import Counterpart, Point
from ._replay_session import Session, unwatched
from ._replay_steps import Call

Modules = Mapping[str, torch.nn.Module]
# A tensor of the reference and its namesake in the run.
Pairs = dict[str, tuple[Tensor, Tensor]]


def parameters_of(modules: Modules) -> dict[str, Tensor]:
    return {
        name: each for path, module in modules.items() for name, each in module.named_parameters(path, recurse=False)
    }


def can_compare_gradients(own: Tensor, theirs: Tensor) -> bool:
    return theirs.is_floating_point() and theirs.element_size() > 1 and theirs.shape == own.shape


def tied_names(parameters: Mapping[str, Tensor], name: str) -> list[str]:
    return [other for other, each in parameters.items() if each is parameters[name]]


def trained_pairs(own: Mapping[str, Tensor], theirs: Mapping[str, Tensor]) -> Pairs:
    """The parameters that the run trains, or all if it trains none."""
    trained = {name for name, each in theirs.items() if each.requires_grad} or set(theirs)
    pairs = {}
    for name in own:
        if name not in trained or not can_compare_gradients(own[name], theirs[name]):
            continue
        # A weight that only one side ties has the sum of two gradients there.
        ties = tied_names(own, name)
        if ties == tied_names(theirs, name) and name == ties[0]:
            pairs[name] = own[name], theirs[name]
    return pairs


@contextlib.contextmanager
def trainable(reference: Modules, run: Modules) -> Iterator[Pairs]:
    """The parameters whose gradients are compared. They require gradients until the block ends."""
    pairs = trained_pairs(parameters_of(reference), parameters_of(run))
    frozen = [each for pair in pairs.values() for each in pair if not each.requires_grad]
    try:
        for each in frozen:
            each.requires_grad_(True)
        yield pairs
    finally:
        for each in frozen:
            each.requires_grad_(False)


def differentiable_outputs(own: Any, theirs: Any) -> list[tuple[Tensor, Tensor]]:
    """A loss, if there is one, and otherwise all."""
    run = dict(tensors_in("output", theirs))
    pairs = [(each, run[name]) for name, each in tensors_in("output", own) if name in run and each.requires_grad]
    pairs = [pair for pair in pairs if pair[0].numel() == pair[1].numel()]
    if not pairs or not any(pair[1].requires_grad for pair in pairs):
        raise Error(f"replay: no output of the {'run' if pairs else 'reference'} has a gradient")
    pairs = [pair for pair in pairs if pair[1].requires_grad]
    return [pair for pair in pairs if pair[0].ndim == 0] or pairs


def seeds_for(outputs: Sequence[tuple[Tensor, Tensor]], padding: Tensor | None) -> list[Tensor]:
    """The gradients that the backward pass starts from, as the run's dtypes hold them."""
    generator = torch.Generator().manual_seed(0)
    seeds = []
    for own, theirs in outputs:
        seed = torch.randn(own.shape, generator=generator, device="cpu") if own.ndim else torch.ones((), device="cpu")
        seeds.append(without(padded_elements(padding, seed), seed).to(theirs.dtype))
    return seeds


def replay_backward(session: Session, own_output: Any, run_output: Any, leaves: Pairs, precision: Precision) -> None:
    """`leaves` are the parameters and the inputs. No `grad` attribute is written."""
    outputs = differentiable_outputs(own_output, run_output)
    seeds = seeds_for(outputs, session.root_padding)

    def gradients(side: int) -> Sequence[Tensor | None]:
        starts = [
            seed.to(pair[side]).reshape(pair[side].shape).clone() for seed, pair in zip(seeds, outputs, strict=True)
        ]
        for start in starts:
            session.memories.assign(start, Memory(Origin(Level.ACTIVATION)))
        ends = [pair[side] for pair in leaves.values()]
        return torch.autograd.grad([pair[side] for pair in outputs], ends, starts, allow_unused=True)

    # The run's gradients are all kept. They take as much memory as its activations did.
    session.thread = 0
    of_run = gradients(1)
    session.is_backward, session.current = True, session.declarations.applied(precision, "output")
    with torch.autograd.set_multithreading_enabled(False), session.watching():
        of_reference = gradients(0)
    for (name, pair), own, theirs in zip(leaves.items(), of_reference, of_run, strict=True):
        if own is None and theirs is None:
            continue
        module_name = name.rpartition(".")[0] if name.rpartition(".")[0] in session.modules else ""
        module = session.modules[module_name]
        with unwatched():
            expected = torch.zeros_like(pair[0]) if own is None else own if own.layout == torch.strided else dense(own)
            actual = torch.zeros_like(pair[1]) if theirs is None else dense(theirs)
            point, call = Point(f"{name}:grad", f"{name}:grad", expected), Call(module_name, module, (), {}, None)
            session.steps.follow(
                point, Counterpart(actual, point.name), call, f"backward of {type(module).__name__}", True
            )
