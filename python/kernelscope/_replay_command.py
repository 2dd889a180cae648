"""`kernelscope replay REFERENCE RUN`."""

import argparse
import contextlib
import dataclasses
import functools
import os
import pathlib
import sys
import traceback
import warnings
from collections.abc import Callable, Iterator

from ._core import Error, check_page_path, printable, write_page
from ._diff import Report
from ._load import load

FAULT, TROUBLE = 1, 2
LONGEST_PROGRESS = 78


def parser() -> argparse.ArgumentParser:
    result = argparse.ArgumentParser(
        prog="kernelscope replay",
        description="Judge each operation of a run on its own inputs, against a PyTorch model.",
        epilog="Exit status: 0 no fault, 1 a fault, 2 trouble.",
        allow_abbrev=False,
    )
    add = result.add_argument
    add(
        "reference",
        metavar="REFERENCE",
        help="a Hugging Face name or folder, or FILE.py:FUNCTION that returns a module",
    )
    add("run", metavar="RUN", help="the trace to check, which holds the inputs too")
    add("--weights", metavar="FILE", help="the run's weights, if they are not where its trace says")
    add(
        "--precision",
        metavar="[GLOB=]FORMAT",
        action="append",
        default=[],
        help="a format that the trace does not show",
    )
    add("--json", action="store_true", help="print one JSON object")
    add("--html", metavar="FILE", help="also write the report as one page that works offline")
    add("--save", metavar="FOLDER", help="write each fault's tensors there, with a script that checks a fix")
    add("--map", metavar="FILE", help="rules that pair the run's names with the reference's")
    add("--require-decided", action="store_true", help="fail on an undecided verdict too")
    add("--trust-remote-code", action="store_true", help="run the code that comes with a Hugging Face model")
    return result


class Progress:
    def __init__(self) -> None:
        self.on_terminal = sys.stderr.isatty()

    def show(self, text: str) -> None:
        if self.on_terminal:
            print(f"\r\033[K{printable(text)[:LONGEST_PROGRESS]}", end="", file=sys.stderr, flush=True)


def refuse_bad_outputs(given: argparse.Namespace) -> None:
    """Before the slow part. A slip of the shell must not cost an input."""
    for flag in ("weights", "html", "save", "map"):
        if getattr(given, flag) == "":
            raise Error(f"--{flag}: the path is empty")
    if given.html:
        inputs = (given.reference.rpartition(":")[0], given.run, given.weights, given.map)
        check_page_path(given.html, [path for path in inputs if path])
    if given.save and os.path.exists(given.save) and (not os.path.isdir(given.save) or os.listdir(given.save)):
        raise Error(f"--save: {given.save} exists, and is not an empty folder")


def replayed(given: argparse.Namespace, progress: Progress) -> tuple[Report, Callable[[], None]]:
    """The report, and the work of --save."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # The report has them.
        trace = load(given.run)
    progress.show("loading the reference")
    from ._replay import replay_with
    from ._replay_inputs import inputs_of
    from ._replay_reference import load_reference
    from ._replay_seams import Options
    from ._replay_weights import run_weights

    if given.save:
        from ._replay_save import save_faults

    rules = (rule.rpartition("=") for rule in given.precision)
    precision = {glob or "*": name for glob, _, name in rules} or None
    reference = load_reference(given.reference, given.trust_remote_code)
    args, kwargs, others = inputs_of(trace, reference)
    progress.show("comparing the weights")
    weights = run_weights(reference, given.run, given.weights, precision)
    if others:
        text = f"The trace has {others + 1} different inputs, and one was replayed."
        weights = dataclasses.replace(weights, notes=[*weights.notes, ("unchecked", "", text, "record one at a time")])
    options = Options(
        precision=precision,
        map=given.map,
        require_decided=given.require_decided,
        reference_name=given.reference,
        weights=lambda *_: weights,
        on_step=lambda step: progress.show(f"replaying step {step.position + 1}: {step.name}"),
    )
    progress.show("pairing the run with the reference")
    replay = functools.partial(replay_with, reference, given.run, args, kwargs)
    report = replay(options)

    def save() -> None:
        progress.show("saving the faults")
        save_faults(
            pathlib.Path(given.save), report, reference, lambda keep: replay(dataclasses.replace(options, on_step=keep))
        )

    return report, save


def complain(text: str) -> int:
    print(f"kernelscope: {printable(text)}", file=sys.stderr)
    return TROUBLE


@contextlib.contextmanager
def running_the_model(progress: Progress) -> Iterator[None]:
    """Whatever the model prints is no part of the report."""
    try:
        with contextlib.redirect_stdout(sys.stderr):
            yield
    finally:
        progress.show("")


def write_outputs(given: argparse.Namespace, report: Report, save: Callable[[], None], progress: Progress) -> int:
    """Each output is tried, whatever became of the others. The result is the exit status."""
    status = 0 if report.ok else FAULT
    try:
        print(report.to_json() if given.json else report, flush=True)
    except OSError as error:
        status = complain(f"cannot write the output: {error}")
    try:
        if given.html:
            write_page(given.html, report.to_html().encode())
    except Error as error:
        status = complain(str(error))
    try:
        if given.save:
            with running_the_model(progress):
                save()
    except (Exception, SystemExit) as error:
        status = complain(f"--save: {given.save} is incomplete: {error}")
    return status


def main(words: list[str]) -> int:
    given = parser().parse_args(words)
    progress = Progress()
    try:
        refuse_bad_outputs(given)
        with running_the_model(progress):
            report, save = replayed(given, progress)
        return write_outputs(given, report, save, progress)
    except (Error, OSError) as error:
        return complain(str(error))
    except (Exception, SystemExit) as error:  # Python's own status for these would read as a verdict.
        if isinstance(error, ModuleNotFoundError) and error.name in ("torch", "transformers", "safetensors"):
            return complain(f"replay needs {error.name}: {sys.executable} -m pip install {error.name}")
        traceback.print_exc()
        return complain("replay: there is no verdict, because of the error above")


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
