"""Times what `record` adds to a program that records nothing, and to SmolLM2 reading 128 tokens in llama.cpp.

The second needs LLAMA_PREFIX, torch and transformers. Runs take turns, and a figure is the median of their differences.
"""

import argparse
import json
import os
import resource
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
PROMPT = " ".join(["the"] * 128)
START_REPEATS = 41
# As large as a trace's files.
FILE_BYTES = 8 << 20

Command = Sequence[str | Path]
Times = dict[str, float]


def cpu_seconds() -> float:
    usages = map(resource.getrusage, (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    return sum(usage.ru_utime + usage.ru_stime for usage in usages)


def milliseconds(work: Callable[[], object]) -> Times:
    wall, cpu = time.perf_counter(), cpu_seconds()
    work()
    return {"wall": 1e3 * (time.perf_counter() - wall), "CPU": 1e3 * (cpu_seconds() - cpu)}


def run(command: Command, status: int = 0) -> None:
    done = subprocess.run(command, capture_output=True, stdin=subprocess.DEVNULL)
    if done.returncode != status:
        raise SystemExit(f"{command[0]} ended with status {done.returncode}:\n{done.stderr[-2000:]!r}")


def added_by_record(program: str, trace: Path, command: Command, status: int) -> Times:
    shutil.rmtree(trace, ignore_errors=True)
    plain = milliseconds(partial(run, command))
    recorded = milliseconds(partial(run, [program, "record", trace, "--", *command], status))
    return {clock: recorded[clock] - plain[clock] for clock in plain}


def write_files(folder: Path, size: int, data: memoryview) -> None:
    for start in range(0, size, len(data)):
        (folder / str(start)).write_bytes(data[: size - start])


def time_to_write(folder: Path, size: int) -> Times:
    """Neither this nor `record` waits for the disk.

    It writes beside the trace, not in its place: a virtual machine fills pages that were just freed much faster.
    """
    return milliseconds(partial(write_files, folder, size, memoryview(os.urandom(FILE_BYTES))))


def report(name: str, added: list[Times], against: str, limits: list[Times]) -> None:
    for clock in added[0]:
        value, limit = (statistics.median(times[clock] for times in runs) for runs in (added, limits))
        figure = {"name": f"{name}, {clock}", "value": value, "unit": "ms", "against": against, "against_value": limit}
        print(json.dumps(figure), flush=True)


def convert_model(folder: Path) -> Path:
    from huggingface_hub import hf_hub_download
    from transformers import AutoModelForCausalLM

    sys.path.insert(0, str(Path(__file__).with_name("llama")))
    from gguf_port import read_port, write_gguf

    AutoModelForCausalLM.from_pretrained(MODEL, dtype="float32").save_pretrained(folder)
    shutil.copyfile(hf_hub_download(MODEL, "tokenizer.json"), folder / "tokenizer.json")
    write_gguf(read_port(folder), folder / "model.gguf", "f16")
    return folder / "model.gguf"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program")
    parser.add_argument("--gguf", type=Path, help="SmolLM2-135M, if it is converted already")
    parser.add_argument("--repeats", type=int, default=15, help="of the runs of llama.cpp")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        trace = Path(scratch, "trace")
        for name, idle in ("true", ["true"]), ("python", [sys.executable, "-c", ""]):
            added = [added_by_record(args.program, trace, idle, status=2) for _ in range(START_REPEATS)]
            report(f"record adds to {name}", added, "limit", [{"wall": 20, "CPU": 20}])
        if "LLAMA_PREFIX" not in os.environ:
            print("Recording llama.cpp is not timed: LLAMA_PREFIX is not set", file=sys.stderr)
            return
        model = args.gguf or convert_model(Path(scratch))
        completion = Path(os.environ["LLAMA_PREFIX"], "bin/llama-completion")
        options = ["-n", "1", "-c", "256", "-t", "1", "-no-cnv", "--no-warmup", "-fit", "off"]
        command: Command = [completion, "-m", model, "-p", PROMPT, *options]
        added, writes = [], []
        for _ in range(args.repeats):
            added.append(added_by_record(args.program, trace, command, status=0))
            size = sum(path.stat().st_size for path in trace.glob("*/*"))
            writes.append(time_to_write(trace, size))
        report(f"record adds to SmolLM2 on 128 tokens, {size >> 20} MiB", added, "writing as much", writes)


if __name__ == "__main__":
    main()
