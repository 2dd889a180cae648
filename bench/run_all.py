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
Figure = dict[str, Any]


def benchmarks(build: Path) -> dict[str, list[list[str]]]:
    def programs(extension: str) -> list[list[str]]:
        return [[str(build / "bin" / source.stem)] for source in sorted(HERE.glob(f"*_bench.{extension}"))]

    def script(name: str, *arguments: object) -> list[str]:
        return [sys.executable, str(HERE / name), *map(str, arguments)]

    program = build / "bin" / "kernelscope"
    return {
        "cpu": [
            *programs("cpp"),
            script("cpu_peers.py", "--", program),
            script("long_trace.py", program),
            script("pairing.py", program),
            script("record_cost.py", program),
        ],
        "gpu": [
            *programs("cu"),
            script("torch_peers.py"),
            script("assert_close.py"),
            script("timing_accuracy.py", "--build", build),
            script("include_cost.py"),
        ],
    }


def as_row(figure: Figure) -> str:
    unit, beside = figure["unit"], []
    if "against" in figure:
        share = f" ({figure['value'] / figure['against_value']:.0%})" if figure["against_value"] else ""
        beside.append(f"{figure['against']} {figure['against_value']:.4g}{share}")
    beside += [f"{peer} {value:.4g}" for peer, value in figure.get("peers", {}).items()]
    return f"{figure['name']:<58}{figure['value']:>10.4g} {unit:<6} {'; '.join(beside)}"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path)
    parser.add_argument("--json", type=Path, help="also write the figures here")
    parser.add_argument("--only", choices=["cpu", "gpu"])
    args = parser.parse_args()
    build = args.build.resolve()

    machine = json.loads(subprocess.check_output([build / "bin" / "kernelscope", "devices", "--json"]))
    groups = [args.only] if args.only else ["cpu", "gpu"]
    if "gpu" in groups and not machine["devices"]:
        print(f"The GPU's figures are skipped: {machine['reason']}", file=sys.stderr)
        groups.remove("gpu")
    figures: dict[str, Figure] = {}
    failed = []
    for command in (command for group in groups for command in benchmarks(build)[group]):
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
