#!/usr/bin/env python3
"""Plants faults in low-precision copies of models, and counts how many `diff` and `replay` name.

A fault is located if the report names the module that it was planted in, or the first whose output it changes.
The exit status is 1 if a limit is broken.
"""

from __future__ import annotations

import argparse
import gc
import itertools
import re
import sys
import tempfile
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import architectures
import kernelscope as ks
import torch
import transformers
from decoders import DECODERS
from planting import Case


@dataclass
class Tally:
    planted: int = 0
    located: int = 0
    clean_runs: int = 0
    false_alarms: int = 0
    faulty_runs: int = 0
    extra_names: int = 0
    undecided: int = 0
    runs_with_three: int = 0
    exactly_those_three: int = 0

    def add(self, title: str, case: Case, report: ks.Report) -> None:
        """Prints each miss as well."""
        blamed = list(dict.fromkeys(module_of(fault.name) for fault in report.faults))
        missed = [label for names, label in zip(case.expected, case.labels, strict=True) if names.isdisjoint(blamed)]
        wrong = [name for name in blamed if not any(name in acceptable for acceptable in case.expected)]
        for label in missed:
            print(f"missed ({title}): {label}", flush=True)
        if wrong:
            print(f"{'extra' if case.expected else 'false alarm'} ({title}): {', '.join(wrong)}", flush=True)
        self.planted += len(case.expected)
        self.located += len(case.expected) - len(missed)
        if len(case.expected) > 1:
            self.runs_with_three += 1
            self.exactly_those_three += not missed and not wrong
        if case.expected:
            self.faulty_runs += 1
            self.extra_names += len(wrong)
        else:
            self.clean_runs += 1
            self.false_alarms += bool(wrong)
            self.undecided += report.verdict == "undecided"

    def __str__(self) -> str:
        return (
            f"located {self.located}/{self.planted}, false alarms {self.false_alarms}/{self.clean_runs}, "
            f"clean but undecided {self.undecided}, extra names {self.extra_names} in {self.faulty_runs} faulty runs, "
            f"all of three faults and nothing else {self.exactly_those_three}/{self.runs_with_three}"
        )


def module_of(tensor_name: str) -> str:
    """layers.3.attn:1#2 is an output of layers.3.attn."""
    return re.split("[:#]", tensor_name)[0]


def with_diff(case: Case, declare: bool) -> ks.Report:
    precision = {"*": next(case.run.parameters()).dtype} | case.precision if declare else None
    with tempfile.TemporaryDirectory() as folder:
        for side, model in (("reference", case.reference), ("run", case.run)):
            with ks.trace(Path(folder, side), model):
                model(**case.inputs)
        return ks.diff(Path(folder, "reference"), Path(folder, "run"), precision=precision)


def with_replay(case: Case, declare: bool) -> ks.Report:
    return ks.replay(case.reference, case.run, kwargs=case.inputs, precision=case.precision if declare else None)


def with_replay_of_trace(case: Case, declare: bool) -> ks.Report:
    with tempfile.TemporaryDirectory() as folder:
        with ks.trace(folder, case.run, inputs=True):
            case.run(**case.inputs)
        return ks.replay(case.reference, folder, kwargs=case.inputs, precision=case.precision if declare else None)


FINDERS = {"diff": with_diff, "replay": with_replay, "replay-trace": with_replay_of_trace}
GROUPS: dict[str, Iterable[str]] = {
    "decoders": DECODERS,
    "tuned": architectures.TUNED,
    "tuned-trained": architectures.TUNED_TRAINED,
    "held-out": architectures.HELD_OUT,
    "held-out-trained": architectures.HELD_OUT_TRAINED,
}


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, nargs="+", default=[0])
    parser.add_argument("--with", dest="finders", nargs="+", choices=FINDERS, default=["diff"])
    names = [*GROUPS, *DECODERS, *architectures.ARCHITECTURES]
    parser.add_argument("--only", nargs="+", choices=names, default=["decoders"], help="models, or groups of them")
    parser.add_argument("--device", default="cpu", help="where both sides run; not for the three decoders")
    parser.add_argument("--cases", default="", help="a regex for FORMAT/NUMBER/FAULTS, as /0$; not for the decoders")
    parser.add_argument("--undeclared", action="store_true", help="do not tell the finder the run's precisions")
    parser.add_argument("--min-located", type=float, default=0.0, help="the share of faults that must be located")
    parser.add_argument("--max-false-alarms", type=int, default=sys.maxsize, help="clean runs that may be blamed")
    parser.add_argument("--max-extra", type=int, default=sys.maxsize, help="right modules that faulty runs may name")
    args = parser.parse_args()
    args.only = [name for each in args.only for name in GROUPS.get(each, [each])]
    if (args.device != "cpu" or args.cases) and set(args.only) & set(DECODERS):
        parser.error(f"--device and --cases do not apply to {', '.join(DECODERS)}")
    return args


def all_cases(args: argparse.Namespace) -> Iterator[tuple[int, Case]]:
    for seed, name in itertools.product(args.seed, args.only):
        is_decoder = name in DECODERS
        cases = DECODERS[name](name, seed) if is_decoder else architectures.cases(name, seed, args.device, args.cases)
        # Planting collects garbage for each case, which need not look at the libraries each time.
        gc.freeze()
        yield from ((seed, case) for case in cases)
        gc.unfreeze()


def main() -> int:
    args = parse_arguments()
    torch.set_num_threads(1)
    torch.set_grad_enabled(False)
    transformers.logging.set_verbosity_error()  # type: ignore[no-untyped-call, unused-ignore]
    transformers.logging.disable_progress_bar()  # type: ignore[no-untyped-call, unused-ignore]

    tallies = {finder: Tally() for finder in args.finders}
    for seed, case in all_cases(args):
        for finder, tally in tallies.items():
            tally.add(f"{finder}, seed {seed}, {case.name}", case, FINDERS[finder](case, not args.undeclared))
    status = 0
    for finder, tally in tallies.items():
        passed = (
            tally.located >= args.min_located * tally.planted
            and tally.false_alarms <= args.max_false_alarms
            and tally.extra_names <= args.max_extra
        )
        print(f"{'PASS' if passed else 'FAIL'}: {finder} {tally}")
        status |= not passed
    return status


if __name__ == "__main__":
    sys.exit(main())
