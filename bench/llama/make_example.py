#!/usr/bin/env python3
"""Downloads SmolLM2 into smollm2/, and converts it twice: rightly to good.gguf, and with two bugs to bad.gguf."""

import argparse
import shutil
from pathlib import Path

import ml_dtypes  # noqa: F401  # NumPy then knows bf16, the checkpoint's dtype.
from gguf_port import read_port, write_gguf
from huggingface_hub import hf_hub_download
from porting_bugs import down_scaled, rope_theta

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
FILES = ["config.json", "model.safetensors", "tokenizer.json"]
FAULTY_LAYER = 5


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    folder = Path("smollm2")
    folder.mkdir(exist_ok=True)
    for name in FILES:
        shutil.copyfile(hf_hub_download(MODEL, name), folder / name)

    port = read_port(folder)
    write_gguf(port, Path("good.gguf"), "f16")
    down_scaled(port, FAULTY_LAYER)
    rope_theta(port, FAULTY_LAYER)
    write_gguf(port, Path("bad.gguf"), "f16")


if __name__ == "__main__":
    main()
