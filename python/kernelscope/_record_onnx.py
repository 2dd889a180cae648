"""`kernelscope record FOLDER --onnx MODEL`."""

import argparse
import os
import sys
import warnings

from ._core import Error, printable
from ._load import load
from ._onnx import trace_onnx

TROUBLE = 2


def parser() -> argparse.ArgumentParser:
    result = argparse.ArgumentParser(
        prog="kernelscope record", description="Run an ONNX model in ONNX Runtime, and trace its nodes."
    )
    result.add_argument("folder", metavar="FOLDER", help="where the trace goes")
    result.add_argument("--onnx", metavar="MODEL", required=True, help="the .onnx file")
    result.add_argument(
        "--input",
        metavar="NAME=FILE",
        nargs="+",
        action="extend",
        default=[],
        help="a file of one tensor, or a file or a trace that holds NAME or input:NAME",
    )
    result.add_argument("--provider", default="cpu", help="the execution provider, such as cuda (default: cpu)")
    result.add_argument(
        "--optimization",
        choices=["none", "basic", "extended", "all"],
        default="none",
        help="trace the graph that ONNX Runtime makes at this level (default: none)",
    )
    result.add_argument("--names", metavar="GLOBS", help="only tensors with these names")
    result.add_argument("--overwrite", action="store_true", help="replace a trace that the folder holds")
    return result


def read_input(name: str, file: str) -> object:
    tensors = load(file)
    keys = [key for key in (f"input:{name}", name) if key in tensors] or list(tensors)
    if len(keys) != 1 and name not in keys:
        raise Error(f"record: {file} holds {len(keys)} tensors, and none is named {name} or input:{name}")
    return tensors[keys[0]]


def read_inputs(assignments: list[str]) -> dict[str, object]:
    inputs = {}
    for assignment in assignments:
        name, _, file = assignment.partition("=")
        if not name or not file:
            raise Error(f'record: --input "{assignment}"; expected NAME=FILE')
        if name in inputs:
            raise Error(f"record: --input gives {name} twice")
        inputs[name] = read_input(name, file)
    return inputs


def with_inputs(globs: str) -> str:
    """The model's inputs are kept whatever the names. Globs that only exclude keep them already."""
    only_excludes = all(glob.strip().startswith("-") for glob in globs.split(",") if glob.strip())
    return globs if only_excludes else f"{globs},input:*"


def say(text: object) -> None:
    print(f"kernelscope: {printable(str(text))}", file=sys.stderr)


def main() -> int:
    given = parser().parse_args()
    if given.names is not None:
        os.environ["KERNELSCOPE_NAMES"] = with_inputs(given.names)
    try:
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", RuntimeWarning)
            options = {"provider": given.provider, "optimization": given.optimization, "overwrite": given.overwrite}
            trace_onnx(given.folder, given.onnx, read_inputs(given.input), **options)
        for warning in caught:
            say(warning.message)
        trace = load(given.folder)
    except Error as error:
        say(str(error).replace("pass overwrite=True", "add --overwrite"))
        return TROUBLE
    if all(trace.attributes_of(name).get("op") == "input" for name in trace):
        say("nothing was recorded: no node has the chosen names")
        return TROUBLE
    say(f"recorded {len(trace)} tensors in {given.folder}")
    return 0


if __name__ == "__main__":
    sys.exit(main())
