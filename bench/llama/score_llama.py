#!/usr/bin/env python3
"""Scores `kernelscope diff` on the cases of make_llama.py.

The exit status is 1 if a limit is broken, if a bug is called ok, or if the tool fails on any case.
"""

from __future__ import annotations

import argparse
import json
import subprocess
import sys
from collections import Counter
from pathlib import Path
from typing import Any

# A case takes a second or two, so this only ends a tool that hangs.
TIMEOUT_SECONDS = 300


def run_diff(program: str, reference: Path, run: Path) -> Any:
    """The JSON report. Raises RuntimeError if the tool gives none."""
    try:
        command = [program, "diff", str(reference), str(run), "--json"]
        done = subprocess.run(command, capture_output=True, text=True, timeout=TIMEOUT_SECONDS)
        if done.returncode not in (0, 1):
            raise RuntimeError(f"status {done.returncode}: {done.stderr.strip()}")
        return json.loads(done.stdout)
    except (OSError, subprocess.TimeoutExpired, ValueError) as error:
        raise RuntimeError(str(error)) from error


def outcome_of(report: dict[str, Any], expected: list[str] | None) -> str:
    """`expected` holds the reference's names that may be blamed first, or None for a clean run."""
    if fault := report["first_fault"]:
        if expected is None:
            return "false alarm"
        return "located" if fault["reference_name"] in expected else "wrong place"
    if report.get("verdict") == "undecided":
        return "clean, undecided" if expected is None else "bug, undecided"
    return "clean, ok" if expected is None else "bug called ok"


def score_case(program: str, folder: Path, case: dict[str, Any]) -> str:
    """Returns the outcome, and prints it unless it is the right one."""
    try:
        report = run_diff(program, folder / case["reference"], folder / case["run"])
    except RuntimeError as error:
        print(f"{'failure':<18}{case['name']}: {error}")
        return "failure"
    outcome = outcome_of(report, case["expected"])
    if outcome not in ("located", "clean, ok"):
        line = f"{outcome:<18}{case['name']}"
        if fault := report["first_fault"]:
            line += f", blamed {fault['reference_name']} = {fault['name']} ({fault['pattern']})"
        if case["expected"]:
            line += f", expected {case['expected'][0]}"
        print(line)
    return outcome


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", type=Path, help="a folder that make_llama.py wrote")
    parser.add_argument("--program", default="build/bin/kernelscope")
    parser.add_argument("--min-located", type=float, default=0.0, help="the share of bugs that must be located")
    parser.add_argument("--max-false-alarms", type=int, default=sys.maxsize, help="clean runs that may be blamed")
    args = parser.parse_args()
    if not (args.cases / "cases.json").is_file():
        parser.error(f"{args.cases} has no cases.json")

    cases = json.loads((args.cases / "cases.json").read_text())
    counts = Counter(score_case(args.program, args.cases, case) for case in cases)
    bugs = sum(case["expected"] is not None for case in cases)
    passed = (
        counts["failure"] == 0
        and counts["bug called ok"] == 0
        and counts["located"] >= args.min_located * bugs
        and counts["false alarm"] <= args.max_false_alarms
    )
    print(
        f"{'PASS' if passed else 'FAIL'}: located {counts['located']}/{bugs}, "
        f"bugs called ok {counts['bug called ok']}, false alarms {counts['false alarm']}/{len(cases) - bugs}, "
        f"clean but undecided {counts['clean, undecided']}, tool failures {counts['failure']}"
    )
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
