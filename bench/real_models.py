"""Traces public models in f32, bf16 and f16, clean and with planted faults, and checks what `diff` makes of each.

    python bench/real_models.py --image PHOTO --speech WAV [--device cuda] [--keep FOLDER] [MODEL ...]

The speech is 16 kHz, 16-bit mono. Models come from Hugging Face.
"""

import argparse
import contextlib
import json
import sys
import tempfile
import wave
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import kernelscope as ks
import numpy as np
import torch
import transformers

# The opening of Pride and Prejudice.
TEXT = (
    "It is a truth universally acknowledged, that a single man in possession of a good fortune, must be in want of a "
    "wife. However little known the feelings or views of such a man may be on his first entering a neighbourhood"
)
MODELS = {
    "distilgpt2": ("distilbert/distilgpt2", "AutoModelForCausalLM"),
    "distilbert": ("distilbert/distilbert-base-uncased", "AutoModelForMaskedLM"),
    "resnet-50": ("microsoft/resnet-50", "AutoModelForImageClassification"),
    "whisper-tiny": ("openai/whisper-tiny", "AutoModelForSpeechSeq2Seq"),
    "smollm2": ("HuggingFaceTB/SmolLM2-135M-Instruct", "AutoModelForCausalLM"),
}


def without_last_rows(x: Any) -> Any:
    return torch.cat([x[..., :-3, :], torch.zeros_like(x[..., -3:, :])], -2)


# Each is planted in the layer with weights that comes at this share of the run. None swaps two halves of the weights.
FAULTS: dict[str, tuple[float, Callable[[Any], Any] | None]] = {
    "tail": (0.15, without_last_rows),
    "scale": (0.4, lambda x: x * 2**0.5),
    "weights": (0.65, None),
    "shift": (0.9, lambda x: x.roll(1, -1)),
}


def inputs_for(name: str, model: Any, image: Path | None, speech: Path | None) -> dict[str, Any]:
    hub: Any = transformers
    source = MODELS[name][0]
    if name == "resnet-50":
        import PIL.Image

        photo = PIL.Image.open(image or sys.exit("resnet-50 needs --image")).convert("RGB").resize((224, 224))
        pixels = (np.asarray(photo) / 255 - (0.485, 0.456, 0.406)) / (0.229, 0.224, 0.225)
        return {"pixel_values": torch.from_numpy(pixels).float().permute(2, 0, 1)[None].contiguous()}
    if name == "whisper-tiny":
        with wave.open(str(speech or sys.exit("whisper-tiny needs --speech"))) as file:
            samples = np.frombuffer(file.readframes(file.getnframes()), np.int16) / 32768
        processor = hub.AutoProcessor.from_pretrained(source)
        features = processor(samples, sampling_rate=16000, return_tensors="pt").input_features
        words = processor.decode(
            model.generate(features, language="en", max_new_tokens=32)[0], skip_special_tokens=True
        )
        print(f"whisper-tiny hears:{words}", file=sys.stderr)
        processor.tokenizer.set_prefix_tokens(language="en", task="transcribe")
        tokens = processor.tokenizer(words, return_tensors="pt").input_ids
        return {"input_features": features, "decoder_input_ids": tokens}
    return {"input_ids": hub.AutoTokenizer.from_pretrained(source)(TEXT, return_tensors="pt").input_ids}


@contextlib.contextmanager
def planted(module: Any, change: Callable[[Any], Any] | None) -> Iterator[None]:
    if change is not None:
        with module.register_forward_hook(lambda _, __, output: change(output)):
            yield
        return
    weight = module.weight.data
    module.weight.data = weight.roll(weight.shape[1] // 2, 1)
    try:
        yield
    finally:
        module.weight.data = weight


def run(path: Path, model: Any, inputs: dict[str, Any]) -> Path:
    given = {key: x.to(model.device, model.dtype if x.is_floating_point() else x.dtype) for key, x in inputs.items()}
    with torch.no_grad(), ks.trace(path, model, overwrite=True):
        model(**given)
    return path


def check(name: str, folder: Path, device: str, image: Path | None = None, speech: Path | None = None) -> list[str]:
    """Prints a line for each run, and returns those that got the wrong verdict."""
    source, kind = MODELS[name]
    model = getattr(transformers, kind).from_pretrained(source, dtype=torch.float32).eval()
    inputs = inputs_for(name, model, image, speech)
    reference = run(folder / "reference", model, inputs)
    with_weights = {
        path
        for path, module in model.named_modules()
        if getattr(getattr(module, "weight", None), "ndim", 0) >= 2 and not isinstance(module, torch.nn.Embedding)
    }
    layers = [path for path in ks.load(reference) if path in with_weights]
    wrong = []
    for label, dtype in (("bf16", torch.bfloat16), ("f16", torch.float16)):
        narrow = getattr(transformers, kind).from_pretrained(source, dtype=dtype).eval().to(device)
        for fault, (share, change) in {"clean": (0.0, None), **FAULTS}.items():
            target = None if fault == "clean" else layers[int(share * len(layers))]
            with planted(narrow.get_submodule(target), change) if target else contextlib.nullcontext():
                report = ks.diff(reference, run(folder / f"{label}-{fault}", narrow, inputs), strict=True)
            found = report.first_fault
            is_right = report.ok if target is None else found is not None and found.name == target
            outcome = f"{found.pattern} at {found.name}" if found else f"{len(report.tensors)} tensors pass"
            line = f"{name} {label} {fault}: {outcome}" + ("" if is_right else f"; WRONG, expected {target}")
            print(line, file=sys.stderr)
            wrong += [] if is_right else [line]
    return wrong


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", metavar="MODEL", help=", ".join(MODELS))
    parser.add_argument("--image", type=Path)
    parser.add_argument("--speech", type=Path)
    parser.add_argument("--device", default="cpu", help="of the narrow runs; the reference runs on the CPU")
    parser.add_argument("--keep", type=Path, help="a folder in which to leave the traces")
    given = parser.parse_args()
    if unknown := set(given.models) - set(MODELS):
        parser.error(f"unknown model {', '.join(unknown)}")
    missing = {"resnet-50": given.image is None, "whisper-tiny": given.speech is None}
    status = 0
    for name in given.models or MODELS:
        if missing.get(name) and not given.models:
            print(f"{name}: skipped for want of an input", file=sys.stderr)
            continue
        with tempfile.TemporaryDirectory() as scratch:
            wrong = check(name, (given.keep or Path(scratch)) / name, given.device, given.image, given.speech)
        runs = 2 * (1 + len(FAULTS))
        figure = {"value": runs - len(wrong), "unit": "runs", "against": "all runs", "against_value": runs}
        print(json.dumps({"name": f"right verdicts on {name}", **figure}), flush=True)
        status |= bool(wrong)
    return status


if __name__ == "__main__":
    sys.exit(main())
