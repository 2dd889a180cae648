"""Runs every benchmark, and prints each figure beside its limit and its peers from the same run.

A benchmark prints a line of JSON for each figure: "name", "value" and "unit", and if it has them, "against" with
"against_value", and "peers". Lines with one name make one figure.
"""

import argparse
import json
import os
import subprocess
import sys
from pathlib import Path
from typing import Any

HERE = Path(__file__).resolve().parent
Command = list[str]
Figure = dict[str, Any]


def benchmarks(build: Path, headline_only: bool) -> dict[str, list[Command]]:
    """The headline figures are those of the first table in docs/performance.md."""

    def program(name: str) -> Command:
        return [str(build / "bin" / name)]

    def script(name: str, *arguments: object) -> Command:
        return [sys.executable, str(HERE / name), *map(str, arguments)]

    def other_programs(extension: str, listed: list[Command]) -> list[Command]:
        found = [program(source.stem) for source in sorted(HERE.glob(f"*_bench.{extension}"))]
        return [command for command in found if command not in listed]

    kernelscope = build / "bin" / "kernelscope"
    cpu = [
        script("decoder_traces.py", kernelscope),
        script("cpu_peers.py", "--", kernelscope),
        script("explain.py", "diff", kernelscope),
        script("diff_heap.py", kernelscope),
        script("pairing.py", kernelscope, *(["--only", "same names"] if headline_only else [])),
        program("trace_bench"),
        script("kernels/check_time.py"),
    ]
    gpu = [
        script("explain.py", "assert_close"),
        program("reduce_bench"),
        program("convert_bench"),
        program("trace_gpu_bench"),
    ]
    if not headline_only:
        cpu += [
            *other_programs("cpp", cpu),
            script("long_trace.py", kernelscope),
            script("record_cost.py", kernelscope),
        ]
        gpu += [
            *other_programs("cu", gpu),
            script("torch_peers.py"),
            script("assert_close.py"),
            script("timing_accuracy.py", "--build", build),
            script("include_cost.py"),
        ]
    return {"cpu": cpu, "gpu": gpu}


def as_row(figure: Figure) -> str:
    unit, beside = figure["unit"], []
    if "against" in figure:
        share = f" ({figure['value'] / figure['against_value']:.0%})" if figure["against_value"] else ""
        beside.append(f"{figure['against']} {figure['against_value']:.4g}{share}")
    beside += [f"{peer} {value:.4g}" for peer, value in figure.get("peers", {}).items()]
    return f"{figure['name']:<72}{figure['value']:>10.4g} {unit:<6} {'; '.join(beside)}"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path)
    parser.add_argument("--json", type=Path, help="also write the figures here")
    parser.add_argument("--only", choices=["cpu", "gpu"])
    parser.add_argument("--headline", action="store_true", help="only the main figures, which take a few minutes")
    args = parser.parse_args()
    build = args.build.resolve()

    machine = json.loads(subprocess.check_output([build / "bin" / "kernelscope", "devices", "--json"]))
    groups = [args.only] if args.only else ["cpu", "gpu"]
    if "gpu" in groups and not machine["devices"]:
        print(f"The GPU's figures are skipped: {machine['reason']}", file=sys.stderr)
        groups.remove("gpu")
    figures: dict[str, Figure] = {}
    failed = []
    for command in (command for group in groups for command in benchmarks(build, args.headline)[group]):
        print("running", *command, file=sys.stderr)
        environment = {**os.environ, "PYTHONPATH": str(build / "python")}
        result = subprocess.run(command, stdout=subprocess.PIPE, text=True, env=environment)
        if result.returncode != 0:
            failed.append(" ".join(command))
        for figure in (json.loads(line) for line in result.stdout.splitlines() if line.startswith("{")):
            figures.setdefault(figure["name"], {}).update(figure)

    measured = [figure for figure in figures.values() if "value" in figure]
    print(*map(as_row, measured), *(f"FAILED: {command}" for command in failed), sep="\n")
    if args.json:
        args.json.write_text(json.dumps({"machine": machine, "figures": measured, "failed": failed}, indent=1) + "\n")
    return 1 if failed or not measured else 0


if __name__ == "__main__":
    sys.exit(main())
