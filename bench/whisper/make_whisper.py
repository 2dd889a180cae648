#!/usr/bin/env python3
"""Records whisper-tiny on one spoken sentence, in whisper.cpp's stock program and in Hugging Face."""

from __future__ import annotations

import argparse
import subprocess
import sys
import wave
from pathlib import Path

import kernelscope as ks
import numpy as np
import torch
from transformers import WhisperForConditionalGeneration, WhisperProcessor
from whisper_port import weights_of, write_model

MODEL = "openai/whisper-tiny"
SENTENCE = "The ferry left before sunrise."
SAMPLE_RATE = 16000
GREEDY = ["--beam-size", "1", "--best-of", "1", "--no-fallback", "--no-timestamps", "--language", "en"]
# Name: whisper-cli's flags.
RUNS = {"run": ["--no-flash-attn"], "run-flash": ["--flash-attn"]}


def speak(path: Path) -> np.ndarray:
    """Writes the sentence as a WAV file at Whisper's rate, and returns its samples."""
    subprocess.run(["espeak-ng", "-s", "140", "-w", path, SENTENCE], check=True)
    with wave.open(str(path)) as spoken:
        rate, samples = spoken.getframerate(), np.frombuffer(spoken.readframes(spoken.getnframes()), "<i2")
    times = np.arange(0, len(samples), rate / SAMPLE_RATE)
    samples = np.interp(times, np.arange(len(samples)), samples).astype("<i2")
    with wave.open(str(path), "wb") as file:
        file.setparams((1, samples.itemsize, SAMPLE_RATE, 0, "NONE", ""))
        file.writeframes(samples.tobytes())
    return np.asarray(samples / 2**15, np.float32)


def record_run(out: Path, whisper: Path, name: str) -> None:
    program: list[str | Path] = [whisper / "bin/whisper-cli", "-m", out / "whisper-tiny.bin", "-f", out / "speech.wav"]
    options = ["--threads", "1", "--no-prints", *GREEDY, *RUNS[name]]
    subprocess.run([sys.executable, "-m", "kernelscope", "record", out / name, "--", *program, *options], check=True)


def decoded_tokens(run: Path) -> torch.Tensor:
    trace = ks.load(run)
    return torch.cat([torch.tensor(trace[name]) for name in trace if name.partition("#")[0] == "tokens"], 1).long()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path, help="a folder that does not exist yet")
    parser.add_argument("--whisper", type=Path, required=True, help="whisper.cpp's prefix, with bin/whisper-cli")
    args = parser.parse_args()
    if args.out.exists():
        parser.error(f"{args.out} exists")
    args.out.mkdir(parents=True)

    processor = WhisperProcessor.from_pretrained(MODEL)
    model = WhisperForConditionalGeneration.from_pretrained(MODEL, dtype=torch.float32)
    write_model(args.out / "whisper-tiny.bin", model.config, processor, weights_of(model))
    samples = speak(args.out / "speech.wav")
    for name in RUNS:
        record_run(args.out, args.whisper, name)

    # The reference reads in one pass the tokens that whisper.cpp chose one by one.
    features = processor(samples, sampling_rate=SAMPLE_RATE, return_tensors="pt").input_features
    tokens = decoded_tokens(args.out / "run")
    with torch.no_grad(), ks.trace(args.out / "reference", model):
        model(features, decoder_input_ids=tokens)


if __name__ == "__main__":
    main()
