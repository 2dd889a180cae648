#!/usr/bin/env python3
"""Writes cases modelled on public bug reports, in the layout that ../faults/score.py reads.

Each report gives NAME.bug and NAME.twin, which is the same computation without the bug.
"""

from __future__ import annotations

import argparse
import sys
import zlib
from pathlib import Path

import numpy as np

sys.path.append(str(Path(__file__).resolve().parents[1] / "faults"))
from bug_reports import REPORTS, Report  # noqa: E402
from cases import MAX_STRENGTH, MIN_STRENGTH, Answer, CaseFolder, Stored, first_change  # noqa: E402
from engine import Array, Engine  # noqa: E402

# The smallest part of a row that one of the bugs spoils.
SEGMENT = 32


def rows_with_other_indices(reference: Array, run: Array) -> int:
    return int((np.sort(run, 1) != np.sort(reference, 1)).any(1).sum())


def local_strength(reference: Array, twin: Array, bug: Array) -> float:
    """The bug's error over the twin's, in the part of the tensor where that ratio is largest.

    The parts are the whole, each row, and each segment of a row. A part of the twin never counts as quieter than its
    median part. For indices it is the ratio of wrong rows.
    """
    if reference.dtype.kind == "i":
        return rows_with_other_indices(reference, bug) / max(rows_with_other_indices(reference, twin), 1)
    reference, twin, bug = (x.astype(np.float64).reshape(len(x), -1) for x in (reference, twin, bug))
    if not np.isfinite(bug).all():
        return MAX_STRENGTH
    lengths = [reference.size, reference.shape[1]]
    if reference.shape[1] % SEGMENT == 0:
        lengths.append(SEGMENT)
    ratios = []
    for length in lengths:
        noise, error = (np.linalg.norm((x - reference).reshape(-1, length), axis=1) for x in (twin, bug))
        least_noise = max(np.median(noise), noise.mean() / 2, 1e-30)
        ratios.append(float(np.max(error / np.maximum(noise, least_noise))))
    return min(max(ratios), MAX_STRENGTH)


def write_report(report: Report, seed: int, folder: CaseFolder) -> None:
    """Writes NAME.twin and, if the bug stands out from the twin's noise, NAME.bug."""
    name = report.model.__name__
    weights: dict[str, Array] = {}

    def run(precision: str, reference: bool = False, bug: bool = False) -> Stored:
        engine = Engine(zlib.crc32(f"{name} {seed}".encode()), precision, weights, reference, bug)
        with np.errstate(all="ignore"):
            report.model(engine)
        return engine.trace

    reference, twin = run(report.reference_precision, reference=True), run(report.precision)
    folder.add(reference, twin, Answer(report.precision, quantised_or_hidden=report.quantised), name=f"{name}.twin")
    if report.pattern is None:
        return
    bug = run(report.precision, bug=True)
    first = first_change(twin, bug)
    strength = local_strength(reference[first], twin[first], bug[first]) if first else 1.0
    if strength < MIN_STRENGTH:
        print(f"dropped {name}.bug: only {strength:.2f} times the twin's error at {first}")
        return
    answer = Answer(report.precision, first, name, report.pattern, round(strength, 2), wanted=report.wanted)
    folder.add(reference, bug, answer, name=f"{name}.bug")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path, help="a new or empty folder")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    if args.out.exists() and any(args.out.iterdir()):
        parser.error(f"{args.out} is not empty")
    folder = CaseFolder(args.out)
    for report in REPORTS:
        write_report(report, args.seed, folder)
    folder.finish()
    print(f"{len(REPORTS)} right twins and {len(folder) - len(REPORTS)} bugs in {args.out}")


if __name__ == "__main__":
    main()
