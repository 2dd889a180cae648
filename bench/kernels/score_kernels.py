"""Scores `check_kernel` on files of right and wrong kernels: score_kernels.py open_kernels unseen_a ..."""

import argparse
import importlib
import multiprocessing
import sys
import time
import warnings
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from functools import partial
from queue import SimpleQueue
from typing import NamedTuple

import kernelscope as ks
from corpus import Case


class Job(NamedTuple):
    module: str
    at: int
    seed: int
    seconds: float

    def case(self) -> Case:
        return importlib.import_module(self.module).CASES[self.at]  # type: ignore[no-any-return]


class Score(NamedTuple):
    failed: bool
    text: str
    seconds: float
    unreached: int = 0
    # The checker refused the case, which is no verdict.
    is_refused: bool = False

    def mistake(self, case: Case) -> str:
        if self.is_refused:
            return "NOT CHECKED"
        return "" if self.failed != case.right else "FALSE ALARM" if case.right else "MISSED"


def check(job: Job) -> Score:
    case, start = job.case(), time.perf_counter()
    warnings.simplefilter("ignore")
    options = {"seed": job.seed, "seconds": job.seconds, **case.options}
    try:
        found = ks.testing.check_kernel(case.kernel, case.reference, case.inputs, case.sizes, case.writes, **options)
    except AssertionError as failure:
        return Score(True, str(failure), time.perf_counter() - start)
    except ks.Error as problem:
        return Score(False, str(problem), time.perf_counter() - start, is_refused=True)
    return Score(False, str(found), found.seconds, sum(each.outcome == "not_reached" for each in found.cases))


def check_all(jobs: list[Job], workers: int) -> Iterator[tuple[Job, Score]]:
    """In processes of their own. One whose device has crashed makes way for another."""
    multiprocessing.set_forkserver_preload(["torch"])
    new_process = partial(ProcessPoolExecutor, 1, multiprocessing.get_context("forkserver"))
    idle: SimpleQueue[ProcessPoolExecutor] = SimpleQueue()
    for _ in range(workers):
        idle.put(new_process())

    def check_in_process(job: Job) -> tuple[Job, Score]:
        process = idle.get()
        try:
            score = process.submit(check, job).result()
            if "crashed" in score.text:
                process.shutdown()
                process = new_process()
            return job, score
        finally:
            idle.put(process)

    with ThreadPoolExecutor(workers) as threads:
        yield from threads.map(check_in_process, jobs)
    while not idle.empty():
        idle.get().shutdown()


def summary(module: str, scored: list[tuple[Case, Score]]) -> str:
    wrong = [score.failed for case, score in scored if not case.right]
    right = [score.failed for case, score in scored if case.right]
    seconds, unreached = sum(score.seconds for _, score in scored), sum(score.unreached for _, score in scored)
    counts = f"caught {sum(wrong)}/{len(wrong)}, false alarms {sum(right)}/{len(right)}"
    refused = sum(score.is_refused for _, score in scored)
    return f"{module}: {counts}, not checked {refused}, in {seconds:.0f} s, with {unreached} cases not reached"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("modules", nargs="+")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--seconds", type=float, default=60)
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("--named", default="", help="only the cases with this text in their names")
    parser.add_argument("--verbose", action="store_true", help="print every result, and not only the wrong verdicts")
    arguments = parser.parse_args()
    jobs = [
        Job(module, at, arguments.seed, arguments.seconds)
        for module in arguments.modules
        for at, case in enumerate(importlib.import_module(module).CASES)
        if arguments.named in case.name
    ]
    by_module: dict[str, list[tuple[Case, Score]]] = {}
    mistakes = 0
    for job, score in check_all(jobs, arguments.jobs):
        case = job.case()
        by_module.setdefault(job.module, []).append((case, score))
        mistakes += bool(score.mistake(case))
        if score.mistake(case) or arguments.verbose:
            print(f"== {job.module}: {case.name}, {score.seconds:.1f} s {score.mistake(case)}\n{score.text}")
    for module, scored in by_module.items():
        print(summary(module, scored))
    return int(not jobs or mistakes > 0)


if __name__ == "__main__":
    sys.exit(main())
