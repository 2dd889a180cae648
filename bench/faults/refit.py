#!/usr/bin/env python3
"""Refits the verdict's constants to folders of cases, or shows what each is worth on cases that it was not fitted to.

A folder is one that table.py, make_reports.py or make_llama.py wrote. The constants are src/diff/verdict/fitted.hpp.
"""

from __future__ import annotations

import argparse
import json
import re
import subprocess
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

TABLE = Path(__file__).parents[2] / "src" / "diff" / "verdict" / "fitted.hpp"
CONSTANT = re.compile(r"double (\w+) = ([\d.]+);")
# The values tried for a constant, as multiples of the one it has.
FACTORS = [2 ** (step / 12) for step in range(-12, 13)]
# Users meet far more right runs than the cases hold, and a doubt costs them less than a wrong verdict.
FALSE_ALARM_COST = 4.0
DOUBT_COST = 0.5
# Unseen models have longer tails than any set of cases, so a constant must also do well this many steps either side.
MARGIN_STEPS = 2
NEVER = 1e9
# A rule is removed by a factor of 1, a lower bound or an allowance of 0, or else an upper bound that is never reached.
REMOVED = {"first_of_role": 1.0, "first_spread": 1.0, "most_role_growth": 1.0}
REMOVED_BY_ZERO = re.compile(r"least_|most_from_|.*(_share|_per_|_growth|_evenness|chance_)")

Constants = dict[str, float]


@dataclass(frozen=True)
class Case:
    """`accepted` has the names that may be blamed first. They are the reference's if `by_reference`."""

    name: str
    command: list[str]
    accepted: set[str]
    may_be_undecided: bool
    by_reference: bool = False


@dataclass(frozen=True)
class Result:
    missed: list[str]
    false_alarms: list[str]
    undecided: list[str]

    @property
    def cost(self) -> float:
        return len(self.missed) + FALSE_ALARM_COST * len(self.false_alarms) + DOUBT_COST * len(self.undecided)

    def __str__(self) -> str:
        return f"{len(self.missed)} missed, {len(self.false_alarms)} false alarms, {len(self.undecided)} undecided"


def cases_in(folder: Path) -> Iterator[Case]:
    if (folder / "cases.json").is_file():
        for case in json.loads((folder / "cases.json").read_text()):
            sides = [str(folder / case["reference"]), str(folder / case["run"])]
            yield Case(f"{folder.name}/{case['name']}", sides, set(case["expected"] or ()), True, by_reference=True)
        return
    for name, answer in json.loads((folder / "answers.json").read_text()).items():
        command = [str(folder / name / f"{side}.safetensors") for side in ("reference", "run")]
        command += [flag.replace("{case}", str(folder / name)) for flag in answer.get("arguments", [])]
        accepted = {answer["first_fault"]} - {None}
        yield Case(f"{folder.name}/{name}", command, accepted, answer.get("quantised_or_hidden", False))


class Judge:
    """Holds the measurements of all cases, in a program that judges them again on request."""

    def __init__(self, program: str, folders: list[Path], reuse: bool) -> None:
        self.cases: list[Case] = []
        self.names: list[list[str]] = []
        for folder in folders:
            cases, listing = list(cases_in(folder)), folder / "pairs.txt"
            if not (reuse and listing.is_file()):
                lines = "".join("\t".join(case.command) + "\n" for case in cases)
                measuring = [program, "measure", str(folder / "measurements")]
                listing.write_text(subprocess.check_output(measuring, input=lines, text=True))
            for case, line in zip(cases, listing.read_text().splitlines(), strict=True):
                self.cases.append(case)
                self.names.append(line.split("\t")[case.by_reference :: 2])
        judging = [program, "judge", *(str(folder / "measurements") for folder in folders)]
        self.process = subprocess.Popen(judging, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)

    def __call__(self, constants: Constants) -> Result:
        assert self.process.stdin and self.process.stdout
        print(*constants.values(), file=self.process.stdin, flush=True)
        numbers = [int(word) for word in self.process.stdout.readline().split()]
        result = Result([], [], [])
        for case, names, position, undecided in zip(self.cases, self.names, numbers[::2], numbers[1::2], strict=True):
            blamed = names[position] if position >= 0 else None
            if case.accepted and blamed not in case.accepted:
                result.missed.append(f"{case.name}: {blamed or ('undecided' if undecided else 'ok')}")
            elif not case.accepted and blamed:
                result.false_alarms.append(f"{case.name}: {blamed}")
            elif not case.accepted and undecided and not case.may_be_undecided:
                result.undecided.append(case.name)
        return result


def refit(judge: Judge, constants: Constants) -> Constants:
    """Moves each constant in turn to where the cost around it is least. Of equal places, the nearest wins."""
    for name, value in constants.items():
        costs = [judge(constants | {name: value * factor}).cost for factor in FACTORS]
        places = range(MARGIN_STEPS, len(FACTORS) - MARGIN_STEPS)
        around = {place: sum(costs[place - MARGIN_STEPS : place + MARGIN_STEPS + 1]) for place in places}
        best = min(places, key=lambda place: (around[place], abs(FACTORS[place] - 1)))
        constants[name] = float(f"{value * FACTORS[best]:.3g}")
        print(f"{name:24}{value:7} -> {constants[name]:<7} costs from half to twice:", *(f"{x:g}" for x in costs))
    return constants


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("action", choices=["score", "refit", "ablate"], help="refit rewrites the table of constants")
    parser.add_argument("folders", type=Path, nargs="+")
    parser.add_argument("--program", default="build/bin/rejudge")
    parser.add_argument("--reuse", action="store_true", help="keep the measurements that an earlier run left")
    args = parser.parse_args()
    judge = Judge(args.program, args.folders, args.reuse)
    constants = {name: float(value) for name, value in CONSTANT.findall(TABLE.read_text())}

    if args.action == "refit":
        constants = refit(judge, constants)
        TABLE.write_text(CONSTANT.sub(lambda row: f"double {row[1]} = {constants[row[1]]:g};", TABLE.read_text()))
    result = judge(constants)
    if args.action == "ablate":
        for name in constants:
            removed = REMOVED.get(name, 0.0 if REMOVED_BY_ZERO.match(name) else NEVER)
            print(f"without {name:24}{judge(constants | {name: removed})}")
    else:
        for title, lines in vars(result).items():
            print(*(f"{title}: {line}" for line in lines), sep="\n")
    faulty = sum(bool(case.accepted) for case in judge.cases)
    print(f"{faulty} faulty and {len(judge.cases) - faulty} clean runs: {result}")


if __name__ == "__main__":
    main()
