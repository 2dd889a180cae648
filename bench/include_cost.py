"""What including kernel.cuh adds to an nvcc compile, in CPU seconds."""

import json
import resource
import statistics
import subprocess
import tempfile
from pathlib import Path

INCLUDE = Path(__file__).resolve().parents[1] / "include"
KERNEL = "__global__ void set(int* out) { *out = 1; }\n"
RUNS = 5


def compile_seconds(source: Path) -> float:
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    command = ["nvcc", "-std=c++17", "-arch=sm_90", f"-I{INCLUDE}", "-c", str(source), "-o", f"{source}.o"]
    subprocess.run(command, check=True)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        bare, including = Path(folder, "bare.cu"), Path(folder, "including.cu")
        bare.write_text(KERNEL)
        including.write_text("#include <kernelscope/kernel.cuh>\n" + KERNEL)
        pairs = [(compile_seconds(bare), compile_seconds(including)) for _ in range(RUNS)]
    figure = {
        "name": "nvcc time added by kernel.cuh",
        "value": round(statistics.median(after - before for before, after in pairs), 3),
        "unit": "s",
        "against": "the file without it",
        "against_value": round(statistics.median(before for before, _ in pairs), 3),
    }
    print(json.dumps(figure))


if __name__ == "__main__":
    main()
