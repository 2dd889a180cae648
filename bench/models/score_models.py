#!/usr/bin/env python3
"""Plants faults in low-precision copies of three decoders, and counts how many `kernelscope.diff` names.

A fault is located if the report names the module that it was planted in, or the first whose output it changes.
The exit status is 1 if a limit is broken.
"""

from __future__ import annotations

import argparse
import itertools
import re
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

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

    def add(self, case: Case, blamed: list[str]) -> None:
        """Prints each miss as well."""
        for acceptable, label in zip(case.expected, case.labels, strict=True):
            self.planted += 1
            if acceptable.intersection(blamed):
                self.located += 1
            else:
                print(f"missed {case.name}: {label}", flush=True)
        wrong = [name for name in blamed if not any(name in acceptable for acceptable in case.expected)]
        if wrong:
            print(f"{'extra' if case.expected else 'false alarm'} {case.name}: {', '.join(wrong)}", flush=True)
        if case.expected:
            self.faulty_runs += 1
            self.extra_names += len(wrong)
        else:
            self.clean_runs += 1
            self.false_alarms += bool(wrong)


def module_of(tensor_name: str) -> str:
    """layers.3.attn:1#2 is an output of layers.3.attn."""
    return re.split("[:#]", tensor_name)[0]


def blamed_modules(case: Case, declare: bool) -> list[str]:
    precision = {"*": next(case.run.parameters()).dtype} | case.precision if declare else None
    with tempfile.TemporaryDirectory() as folder:
        for side, model in (("reference", case.reference), ("run", case.run)):
            with ks.trace(Path(folder, side), model):
                model(**case.inputs)
        report = ks.diff(Path(folder, "reference"), Path(folder, "run"), precision=precision)
    return list(dict.fromkeys(module_of(fault.name) for fault in report.faults))


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--only", nargs="+", choices=DECODERS, default=list(DECODERS), help="the models to use")
    parser.add_argument("--undeclared", action="store_true", help="do not tell diff the run's precisions")
    parser.add_argument("--min-located", type=float, default=0.0, help="the share of faults that must be located")
    parser.add_argument("--max-false-alarms", type=int, default=sys.maxsize, help="clean runs that may be blamed")
    parser.add_argument("--max-extra", type=int, default=sys.maxsize, help="right modules that faulty runs may name")
    return parser.parse_args()


def main() -> int:
    args = parse_arguments()
    torch.set_num_threads(1)
    torch.set_grad_enabled(False)
    transformers.logging.set_verbosity_error()  # type: ignore[no-untyped-call, unused-ignore]
    transformers.logging.disable_progress_bar()  # type: ignore[no-untyped-call, unused-ignore]

    tally = Tally()
    for case in itertools.chain.from_iterable(DECODERS[name](name, args.seed) for name in args.only):
        tally.add(case, blamed_modules(case, declare=not args.undeclared))
    passed = (
        tally.located >= args.min_located * tally.planted
        and tally.false_alarms <= args.max_false_alarms
        and tally.extra_names <= args.max_extra
    )
    print(
        f"{'PASS' if passed else 'FAIL'}: located {tally.located}/{tally.planted}, "
        f"false alarms {tally.false_alarms}/{tally.clean_runs}, "
        f"extra names {tally.extra_names} in {tally.faulty_runs} faulty runs"
    )
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
