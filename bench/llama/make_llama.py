#!/usr/bin/env python3
"""Makes clean and faulty llama.cpp traces of a shortened SmolLM2, with a Hugging Face trace as their reference."""

from __future__ import annotations

import argparse
import itertools
import json
import os
import random
import shutil
import subprocess
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import kernelscope as ks
import torch
from gguf_port import FORMATS, Port, read_port, write_gguf
from huggingface_hub import hf_hub_download
from porting_bugs import BUGS
from tokenizers import Tokenizer
from transformers import AutoModelForCausalLM, logging

HERE = Path(__file__).resolve().parent
MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
# The whole vocabulary would be most of each GGUF file and of each trace.
VOCABULARY = 4096
# BLAS takes only products of 32 tokens or more.
TOKENS = 40
TEXTS = [
    "The ferry left before sunrise, and by the time the coffee was ready the town had become a thin grey line. "
    "Nobody on deck said much, because the wind took every word and carried it out to sea.",
    "To find the area of the garden, split it into two rectangles. The first is 12 metres by 5, and the second is 7 "
    "by 3. Add the two products, then take away the pond, which covers 4 square metres.",
    "def count_words(path):\n    totals = {}\n    for line in open(path):\n        for word in line.split():\n"
    "            totals[word] = totals.get(word, 0) + 1\n    return totals\n",
    "Why does bread go stale faster in the fridge? The starch in the crumb forms crystals again as it cools, and it "
    "does so most quickly just above freezing. Keep the loaf on the table instead.",
]
# Name: the weights' format, and the driver's flags. Stock programs use --flash and --last-row.
CLEAN = {
    "f32": ("f32", "--kv f32"),
    "f32_f16_cache": ("f32", ""),
    "f16": ("f16", ""),
    "f16_blas": ("f16", "--blas"),
    "f16_flash": ("f16", "--flash"),
    "f16_q8_cache": ("f16", "--flash --kv q8_0"),
    "f16_last_row": ("f16", "--flash --last-row"),
    "f16_decode": ("f16", "--flash --last-row --decode 3"),
    "f16_token_by_token": ("f16", f"--flash --decode {TOKENS - 1}"),
    "bf16": ("bf16", ""),
    "q8_0": ("q8_0", "--flash"),
    "q4_0": ("q4_0", "--flash"),
    "q4_k_m": ("q4_k_m", ""),
    "q4_k_m_blas": ("q4_k_m", "--flash --blas"),
    "q4_k_m_decode": ("q4_k_m", "--last-row --decode 3"),
}
FAULTY_FORMATS = ("f16", "q4_k_m")

Entry = dict[str, Any]
"""One case in cases.json."""


def call(*command: str | Path) -> None:
    one_thread = os.environ | {"OMP_NUM_THREADS": "1", "MKL_NUM_THREADS": "1"}
    done = subprocess.run(command, capture_output=True, text=True, errors="replace", env=one_thread)
    if done.returncode:
        raise SystemExit(f"{command[0]} failed with status {done.returncode}:\n{done.stderr[-2000:]}")


def build_driver(out: Path, llama: Path) -> None:
    compiler = [os.environ.get("CXX", "c++"), "-std=c++20", "-O1", f"-I{llama}/include"]
    libraries = [f"-L{llama}/lib", f"-Wl,-rpath,{llama}/lib", "-lllama", "-lggml", "-lggml-base"]
    call(*compiler, HERE / "driver.cpp", *libraries, "-o", out / "driver")


def save_short_model(folder: Path, layers: int) -> None:
    """Keeps the first layers, and the first tokens with the merges that make them."""
    model = AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32)
    del model.model.layers[layers:]
    model.config.num_hidden_layers = layers
    model.resize_token_embeddings(VOCABULARY)
    model.save_pretrained(folder)

    tokenizer = json.loads(Path(hf_hub_download(MODEL, "tokenizer.json")).read_text())
    bpe = tokenizer["model"]
    kept = bpe["vocab"] = {token: number for token, number in bpe["vocab"].items() if number < VOCABULARY}
    bpe["merges"] = [pair for pair in bpe["merges"] if {*pair.split(" "), pair.replace(" ", "")} <= kept.keys()]
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
    shutil.copyfile(hf_hub_download(MODEL, "tokenizer_config.json"), folder / "tokenizer_config.json")


def trace_reference(out: Path, tokens: list[int]) -> None:
    model = AutoModelForCausalLM.from_pretrained(out / "model", dtype=torch.float32)
    with torch.no_grad(), ks.trace(out / "reference", model):
        model(torch.tensor([tokens]))


def make_gguf(port: Port, path: Path, form: str, llama: Path) -> None:
    if form in FORMATS:
        write_gguf(port, path, form)
        return
    source = path.with_suffix(".source")
    write_gguf(port, source, "f16")
    call(llama / "bin/llama-quantize", source, path, form.upper(), "1")
    source.unlink()


@dataclass(frozen=True)
class Runner:
    """Records the driver on one prompt. Paths in the entries that it returns are relative to `out`."""

    out: Path
    llama: Path
    program: str
    tokens: list[int]

    def run(self, name: str, gguf: str, flags: list[str], expected: list[str] | None) -> Entry:
        """`expected` holds the reference's names that may be blamed first, or None for a clean run."""
        prompt = ",".join(map(str, self.tokens))
        call(
            self.program, "record", self.out / "runs" / name, "--", self.out / "driver", self.out / gguf, prompt, *flags
        )
        paths = {"reference": "reference", "run": f"runs/{name}", "gguf": gguf, "model": "model"}
        return {"name": name, **paths, "tokens": self.tokens, "flags": flags, "expected": expected}

    def clean_cases(self, port: Port) -> Iterator[Entry]:
        for name, (form, flags) in CLEAN.items():
            gguf = f"gguf/clean-{form}.gguf"
            if not (self.out / gguf).exists():
                make_gguf(port, self.out / gguf, form, self.llama)
            yield self.run(f"clean-{name}", gguf, flags.split(), None)

    def faulty_cases(self, clean: Port, seed: int) -> Iterator[Entry]:
        for bug, form in itertools.product(BUGS, FAULTY_FORMATS):
            name = f"{bug.__name__}-{form}"
            rng = random.Random(f"{seed} {name}")
            port = clean.copy()
            expected = bug(port, rng.randrange(1, port.layers))
            make_gguf(port, self.out / f"gguf/{name}.gguf", form, self.llama)
            flags = [flag for flag in ("--flash", "--blas") if rng.random() < 0.5]
            yield self.run(name, f"gguf/{name}.gguf", flags, expected)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path, help="a folder that does not exist yet")
    parser.add_argument("--llama", type=Path, required=True, help="llama.cpp's prefix, with bin, include and lib")
    parser.add_argument("--program", default="build/bin/kernelscope")
    parser.add_argument("--seed", type=int, default=0, help="chooses the text, and each bug's layer and kernels")
    parser.add_argument("--layers", type=int, default=6, choices=range(2, 31), metavar="2..30")
    args = parser.parse_args()
    out, llama = args.out.resolve(), args.llama.resolve()
    if out.exists():
        parser.error(f"{out} exists")

    torch.set_num_threads(1)
    logging.disable_progress_bar()  # type: ignore[no-untyped-call, unused-ignore]
    (out / "gguf").mkdir(parents=True)
    (out / "runs").mkdir()
    build_driver(out, llama)
    save_short_model(out / "model", args.layers)
    text = TEXTS[args.seed % len(TEXTS)]
    tokens = Tokenizer.from_file(str(out / "model/tokenizer.json")).encode(text).ids[:TOKENS]
    trace_reference(out, tokens)
    clean = read_port(out / "model")

    runner = Runner(out, llama, args.program, tokens)
    cases = [*runner.clean_cases(clean), *runner.faulty_cases(clean, args.seed)]
    (out / "cases.json").write_text("[\n" + ",\n".join(map(json.dumps, cases)) + "\n]\n")
    print(f"{len(cases)} cases in {out}")


if __name__ == "__main__":
    main()
