"""Sets a replay up for a live run or for a trace, and completes its report."""

import contextlib
import os
import pathlib
import tempfile
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from . import _core
from ._diff import Report, report_from
from ._load import Path, load
from ._names import is_script, own_modules, own_tensors
from ._replay_gradients import replay_backward, trainable
from ._replay_guards import (
    NARROW,
    Arguments,
    Modules,
    copied_arguments,
    is_narrow,
    kept_random_state,
    preserved,
    refuse_unfit,
    usual_place,
    with_weights,
)
from ._replay_live import LiveRun
from ._replay_precision import Declarations
from ._replay_seams import Options, RunWeights
from ._replay_session import Session, plain_state
from ._replay_stored import StoredRun
from ._trace import trace


def has_same_names(reference: Modules, run: Modules) -> bool:
    """Whether most of the run's modules have a namesake. A place in a list of another length is no name."""
    common = [name for name in run if name in reference]
    lists = [(reference[name], run[name]) for name in common if isinstance(run[name], torch.nn.Sequential)]
    if any(isinstance(own, torch.nn.Sequential) and len(own) != len(theirs._modules) for own, theirs in lists):
        return False
    # What lies inside a namesake may be the parts of a wrapper or of a fused kernel.
    outermost = [name for name in run if name and name.rpartition(".")[0] in reference]
    return 2 * sum(name in reference for name in outermost) >= len(outermost)


def modules_of(side: str, model: object) -> dict[str, torch.nn.Module]:
    if not isinstance(model, torch.nn.Module):
        expected = "a torch.nn.Module" + (" or the path of a trace" if side == "run" else "")
        raise TypeError(f"{side} is a {type(model).__name__}; expected {expected}")
    modules = dict(own_modules(model))
    if is_script(modules[""]):
        raise _core.Error(f"replay: the {side} is TorchScript, which runs no hooks; pass the eager module")
    refuse_unfit(side, modules)
    return modules


class Replay:
    def __init__(self, reference: object, args: Sequence[Any], kwargs: Mapping[str, Any], options: Options) -> None:
        self.modules = modules_of("reference", reference)
        self.args, self.kwargs, self.options = args, kwargs, options
        self.weights = RunWeights()
        # A misspelt format is refused before anything runs.
        Declarations(options.precision)

    def arguments(self, modules: Modules, other: Modules | None, is_reference: bool) -> Arguments:
        """Copies on the model's device. Floats that have the other model's dtype get this one's."""
        (device, dtype), (other_device, other_dtype) = usual_place(modules), usual_place(other or {})

        leaves = []

        def convert(tensor: Tensor) -> Tensor:
            is_for_other = tensor.dtype == other_dtype or (is_reference and is_narrow(tensor))
            own = (dtype or tensor.dtype) if is_for_other else tensor.dtype
            own = torch.float32 if is_reference and own in NARROW else own
            moves = device is not None and device != other_device
            copy = tensor.detach().to(device if moves else tensor.device, own, copy=True)
            if not self.options.gradients or not copy.is_floating_point():
                return copy
            leaves.append(copy.requires_grad_())
            with torch.enable_grad():
                return copy.clone()  # The model may write to it, which a leaf does not allow.

        return Arguments(*copied_arguments(self.args, self.kwargs, convert), leaves)

    def of(self, run: Any) -> Report:
        is_trace = isinstance(run, str | os.PathLike)
        theirs = {} if is_trace else modules_of("run", run)
        is_live = not is_trace and has_same_names(self.modules, theirs)
        if self.options.gradients and not is_live:
            raise _core.Error("replay: gradients need a live run whose modules have the reference's names")
        shared = {id(module) for module in theirs.values()}
        weights = [
            each for module in self.modules.values() if id(module) in shared for _, each in own_tensors("", module)
        ]
        if any(map(is_narrow, weights)):
            raise _core.Error(
                "replay: the reference must be widened to f32, but shares modules with the run; pass a copy"
            )
        if self.options.weights is not None:
            self.weights = self.options.weights(self.modules[""], run)
        with contextlib.ExitStack() as stack:
            drew = stack.enter_context(kept_random_state())
            stack.enter_context(with_weights(self.modules, self.weights.values))
            if is_live:
                return self.of_live(run, theirs, drew)
            folder = pathlib.Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="kernelscope-")))
            if is_trace:
                return self.of_trace(run, os.fsdecode(run), folder, None)
            given = self.arguments(theirs, self.modules, False)
            with preserved(theirs), trace(folder / "run", run, inputs=True, rank=0, world_size=1), torch.no_grad():
                run(*given.args, **given.kwargs)
            return self.of_trace(folder / "run", type(theirs[""]).__name__, folder, theirs)

    def of_trace(self, path: Path, name: str, folder: pathlib.Path, theirs: Modules | None) -> Report:
        """The reference runs twice: alone, to be paired with the run, and then following it."""
        alone = folder / "reference"
        given = self.arguments(self.modules, theirs, True)
        with (
            preserved(self.modules),
            plain_state(False),
            trace(alone, self.modules[""], inputs=True, rank=0, world_size=1),
        ):
            self.modules[""](*given.args, **given.kwargs)
        weights = frozenset(name for path, module in self.modules.items() for name, _ in own_tensors(path, module))
        run = StoredRun(alone, path, self.options.map, weights)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # Recording has given them.
            run.refuse_other_inputs(load(alone))
        session = Session(self.modules, run, self.weights, self.options)
        given = self.arguments(self.modules, theirs, True)
        with preserved(self.modules), session.hooked():
            session.forward(given.args, given.kwargs, given.tensors)
        if session.steps.begins_wrong and not run.has_inputs:
            text = "The first step differs, and the trace does not hold its inputs. The run may have had other inputs."
            session.steps.note_once("pairing", "", text)
        return self.report(session, name, run.paired)

    def of_live(self, model: torch.nn.Module, theirs: Modules, drew: Callable[[], bool]) -> Report:
        gradients = self.options.gradients
        run = LiveRun(self.modules, theirs, gradients)
        session = Session(self.modules, run, self.weights, self.options)
        own, given = self.arguments(self.modules, theirs, True), self.arguments(theirs, self.modules, False)
        leaves = zip(own.leaves, given.leaves, strict=True)
        inputs = {f"input:{at}" if at else "input": pair for at, pair in enumerate(leaves)}
        outputs = []

        def follow() -> None:
            with torch.cuda.stream(run.stream) if run.stream else contextlib.nullcontext():
                outputs.append(session.forward(own.args, own.kwargs, own.tensors))

        with contextlib.ExitStack() as stack:
            for guard in (preserved(self.modules), preserved(theirs), session.hooked()):
                stack.enter_context(guard)
            if gradients:
                stack.enter_context(torch.inference_mode(False))
            parameters = stack.enter_context(trainable(self.modules, theirs)) if gradients else {}
            with run.beside(model, follow), torch.set_grad_enabled(gradients):
                output = model(*given.args, **given.kwargs)
            if gradients:
                replay_backward(session, outputs[0], output, parameters | inputs, run.coarsest)
        for name, expected, actual in run.other_shapes[:1]:
            text = f"The run has the shape {list(actual)} for {list(expected)}, so the two were not compared."
            session.steps.note_once("pairing", name, f"{text} The reference may be another model.")
        is_random = drew() and not session.shadows.drew_random_numbers
        if is_random:
            session.steps.note_once(
                "pairing", "", "The run draws random numbers, as dropout does, and the reference none."
            )
        report = self.report(session, type(theirs[""]).__name__, None)
        if is_random and report.faults and any(module.training for module in theirs.values()):
            raise _core.Error(
                "replay: the run is in training mode and draws random numbers, as dropout does; call eval()"
            )
        return report

    def report(self, session: Session, run_name: str, paired: _core.Counterparts | None) -> Report:
        steps = session.steps
        reference_name = self.options.reference_name or type(self.modules[""]).__name__
        if not steps.names:
            names = f"{_core.printable(run_name)} has no counterpart of any tensor of {_core.printable(reference_name)}"
            reason = (
                "the reference draws random numbers for all that the run has"
                if steps.noted and session.shadows.drew_random_numbers
                else names
            )
            raise _core.Error(f"replay: nothing was compared: {reason}")
        steps.add_unread_weights()
        for note in self.weights.notes:
            steps.checker.add_note(*note)
        if count := session.shadows.followed_choices:
            steps.note_once(
                "near_tie", "", f"The reference took the run's choice at near-ties, in {count} of its rows."
            )
        for glob in sorted(session.declarations.unused):
            steps.note_once("precision", "", f'The precision of "{glob}" was declared, and nothing has that name.')
        facts = (reference_name, run_name, steps.unpaired, steps.checked_share(), self.options.require_decided)
        return report_from(steps.checker.report(paired, *facts))
