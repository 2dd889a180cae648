#!/usr/bin/env python3
"""Quantises a GGUF file to each of llama-quantize's formats, and compares each result with the checkpoint.

The exit status is 1 if a weight is blamed, as all of these conversions are right.
"""

from __future__ import annotations

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

from score_llama import run_diff

FORMATS = "Q8_0 Q6_K Q5_K_M Q5_1 Q5_0 Q4_K_M Q4_1 Q4_0 IQ4_NL IQ4_XS Q3_K_M Q2_K"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkpoint", type=Path)
    parser.add_argument("gguf", type=Path, help="a right conversion, in f16 or f32")
    parser.add_argument("--llama", type=Path, required=True, help="the prefix that holds bin/llama-quantize")
    parser.add_argument("--imatrix", type=Path, help="a file that llama-imatrix wrote")
    parser.add_argument("--formats", nargs="+", default=FORMATS.split())
    parser.add_argument("--program", default="build/bin/kernelscope")
    args = parser.parse_args()

    quantize = [args.llama / "bin" / "llama-quantize", *(["--imatrix", args.imatrix] if args.imatrix else [])]
    blamed = 0
    for name in args.formats:
        with tempfile.TemporaryDirectory() as scratch:
            quantised = Path(scratch, "model.gguf")
            subprocess.run([*quantize, args.gguf, quantised, name], check=True, capture_output=True)
            report = run_diff(args.program, args.checkpoint, quantised)
        nearest = max(tensor["error"] / tensor["limit"] for tensor in report["tensors"] if tensor["limit"])
        faults = [fault["name"] for fault in report["faults"]]
        print(f"{name:<8}{report['verdict']:<10}error up to {nearest:.2f} of its limit", *faults)
        blamed += len(faults)
    return int(blamed > 0)


if __name__ == "__main__":
    sys.exit(main())
