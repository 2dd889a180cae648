"""Cases from trained models on Hugging Face, run on text, photographs and synthesised speech."""

from __future__ import annotations

import io
import re
import subprocess
import wave
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
import transformers
from cases import Answer, CaseFolder
from faults import to_integers
from hooks import DTYPES, Job, Subject, faulty_runs, is_right, trace
from miscomputations import miscomputed_runs

transformers.logging.disable_progress_bar()  # type: ignore[no-untyped-call, unused-ignore]
transformers.logging.set_verbosity_error()  # type: ignore[no-untyped-call, unused-ignore]

TEXTS = (
    "The lighthouse keeper climbed the stairs at dusk, trimmed the wick, and wrote in his log that the wind had "
    "turned to the north-east and that no ships had passed since noon.",
    "To make the dough, mix 500 g of flour with 10 g of salt and 350 ml of water. Leave it for twelve hours, fold it "
    "twice, and bake it at 240 degrees until it sounds hollow.",
    "def mean(values):\n    total = 0\n    for value in values:\n        total += value\n"
    "    return total / len(values)",
    "Shares fell by 3.2% on Tuesday after the central bank said that it would raise interest rates again, although "
    "most analysts had expected it to wait until the spring.",
    "Why is the sky blue? Because air scatters short wavelengths more strongly than long ones, so blue light reaches "
    "the eye from every direction while red light goes straight on.",
    "She had never been to Lisbon before, and the first thing that she did there, having left her bags at the "
    "station, was to take the wrong tram to the very end of the line.",
    "A prime number has exactly two divisors. The first few are 2, 3, 5, 7, 11, 13 and 17, and Euclid proved that "
    "the list never comes to an end, however far one goes.",
    "Tighten the four bolts by hand, then to 25 Nm in a cross pattern. If the gasket shows at the edge, loosen them "
    "all, seat it again, and start over from the first step.",
    "Dear customer, thank you for your letter of 12 March. I am sorry to say that the parcel was sent back to our "
    "warehouse, and we will post it again at no cost to you.",
    "SELECT city, COUNT(*) AS orders FROM sales WHERE year = 2019 AND total > 100 GROUP BY city "
    "HAVING COUNT(*) > 5 ORDER BY orders DESC LIMIT 10;",
    "With two minutes left the visitors were a goal down, their keeper came up for a corner, and the ball fell to "
    "him six yards out with nobody near. He missed it.",
    "Bees that find a rich patch of flowers return to the hive and dance. The angle of the dance gives the direction "
    "from the sun, and its length tells the others how far to fly.",
    "no way lol, i thought you said friday?? ok fine, see you at 8 then, but bring the charger this time or i swear "
    "i am not lending you mine again",
    "Der Zug nach Hamburg hat heute etwa zwanzig Minuten Verspaetung. Reisende nach Kiel steigen bitte in Altona um, "
    "wo der Anschluss auf sie wartet.",
    "The tenant shall keep the premises in good repair, fair wear and tear excepted, and shall not assign or sublet "
    "any part of them without the landlord's written consent.",
    "Rain will spread from the west overnight, heavy at times on the hills, before clearing by noon. Winds will be "
    "fresh, and temperatures will reach 9 to 12 degrees.",
)
PHOTOGRAPHS = ("astronaut", "chelsea", "coffee", "rocket", "immunohistochemistry")
INPUTS = 4
FAULTS = 18
# Faults that look like rounding take many tries to plant, so deep models are cut short for them.
LAYERS_KEPT = {"smollm2": 8}
IMAGE_SIDE = 112
SAMPLE_RATE = 16000
SPEECH_SECONDS = 2
WHISPER_POSITIONS = 50 * SPEECH_SECONDS

Inputs = dict[str, torch.Tensor]


def text(repository: str, rng: np.random.Generator) -> Inputs:
    tokenizer = transformers.AutoTokenizer.from_pretrained(repository)
    return {"input_ids": tokenizer(str(rng.choice(TEXTS)), return_tensors="pt").input_ids}


def text_pair(repository: str, rng: np.random.Generator) -> Inputs:
    return text(repository, rng) | {"decoder_input_ids": text(repository, rng)["input_ids"][:, :21]}


def photograph(repository: str, rng: np.random.Generator) -> Inputs:
    import skimage.data

    image = torch.from_numpy(getattr(skimage.data, rng.choice(PHOTOGRAPHS))()).permute(2, 0, 1)[None] / 255
    top, left = rng.integers(0, 60, 2)
    image = torch.nn.functional.interpolate(image[..., top:, left:], (IMAGE_SIDE, IMAGE_SIDE), mode="area")
    return {"pixel_values": (image - 0.45) / 0.225}


def patches(repository: str, rng: np.random.Generator) -> Inputs:
    return photograph(repository, rng) | {"interpolate_pos_encoding": torch.tensor(True)}


def speak(rng: np.random.Generator) -> Any:
    sound = subprocess.run(["espeak-ng", "--stdout", str(rng.choice(TEXTS))], capture_output=True, check=True).stdout
    with wave.open(io.BytesIO(sound)) as file:
        samples, rate = np.frombuffer(file.readframes(10**6), np.int16) / 32768, file.getframerate()
    times = np.arange(SPEECH_SECONDS * SAMPLE_RATE) / SAMPLE_RATE
    return np.interp(times * rate, np.arange(len(samples)), samples).astype(np.float32)


def waveform(repository: str, rng: np.random.Generator) -> Inputs:
    samples = torch.from_numpy(speak(rng))[None]
    return {"input_values": (samples - samples.mean()) / samples.std()}


def spectrogram(repository: str, rng: np.random.Generator) -> Inputs:
    extractor = transformers.AutoFeatureExtractor.from_pretrained(repository)
    features = extractor(speak(rng), sampling_rate=SAMPLE_RATE, return_tensors="pt").input_features
    return {
        "input_features": features[..., : 2 * WHISPER_POSITIONS],
        "decoder_input_ids": text(repository, rng)["input_ids"][:, :21],
    }


@dataclass(frozen=True)
class Trained:
    repository: str
    inputs: Callable[[str, np.random.Generator], Inputs]
    loader: str = "AutoModel"
    layers: int | None = None

    def load(self, dtype: torch.dtype, attention: str | None = None) -> Any:
        loader = getattr(transformers, self.loader)
        cut = {"num_hidden_layers": self.layers} if self.layers else {}
        model = loader.from_pretrained(self.repository, dtype=dtype, attn_implementation=attention, **cut).eval()
        if self.inputs is spectrogram:
            # Whisper insists on 30 seconds, which would make each trace fifteen times larger.
            positions = model.encoder.embed_positions
            positions.weight.data = positions.weight.data[:WHISPER_POSITIONS]
            positions.num_embeddings = model.config.max_source_positions = WHISPER_POSITIONS
        return model


MODELS = {
    "distilgpt2": Trained("distilbert/distilgpt2", text, "AutoModelForCausalLM"),
    "distilbert": Trained("distilbert/distilbert-base-uncased", text),
    "resnet-50": Trained("microsoft/resnet-50", photograph, "AutoModelForImageClassification"),
    "whisper-tiny": Trained("openai/whisper-tiny", spectrogram),
    "smollm2": Trained("HuggingFaceTB/SmolLM2-135M-Instruct", text),
    "t5-small": Trained("google-t5/t5-small", text_pair),
    "dinov2-small": Trained("facebook/dinov2-small", photograph),
    "minilm": Trained("sentence-transformers/all-MiniLM-L6-v2", text),
    "wav2vec2": Trained("facebook/wav2vec2-base-960h", waveform, "AutoModelForCTC"),
    "flan-t5-small": Trained("google/flan-t5-small", text_pair),
    "roberta": Trained("FacebookAI/roberta-base", text, "AutoModelForMaskedLM"),
    "vit": Trained("google/vit-base-patch16-224", patches, "AutoModelForImageClassification"),
}


def forward(inputs: Inputs) -> Job:
    def job(model: Any) -> object:
        return model(**{key: x.to(model.dtype) if x.is_floating_point() else x for key, x in inputs.items()})

    return job


def write_clean_runs(trained: Trained, folder: CaseFolder, rng: np.random.Generator) -> list[Subject]:
    """The reference is computed in f64 and saved in f32, so that an f32 run has rounding errors too."""
    jobs = [forward(trained.inputs(trained.repository, rng)) for _ in range(INPUTS)]
    exact = trained.load(torch.float64)
    references = [trace(exact, job) for job in jobs]
    subjects = []
    for precision, dtype in DTYPES.items():
        model = trained.load(dtype)
        for job, reference in zip(jobs, references, strict=True):
            clean = trace(model, job)
            if is_right(reference, clean):
                folder.add(reference, clean, Answer(precision))
                subjects.append(Subject(precision, model, job, reference, clean))
    return subjects


def write_trained(name: str, folder: CaseFolder, rng: np.random.Generator) -> None:
    subjects = write_clean_runs(MODELS[name], folder, rng)
    for subject, run, answer in faulty_runs(subjects, FAULTS, rng):
        folder.add(subject.reference, run, answer)


def write_miscomputed(name: str, folder: CaseFolder, rng: np.random.Generator) -> None:
    """Only the faults that look like rounding."""
    trained = replace(MODELS[name], layers=LAYERS_KEPT.get(name))
    for subject, run, answer in miscomputed_runs(write_clean_runs(trained, folder, rng), FAULTS, rng):
        folder.add(subject.reference, run, answer)


def write_sparse_traces(folder: CaseFolder, rng: np.random.Generator) -> None:
    """Clean runs traced in other ways: with attention's probabilities, only at the blocks, and only at the end."""
    for name in ("distilgpt2", "smollm2", "distilbert", "resnet-50"):
        trained = MODELS[name]
        job = forward(trained.inputs(trained.repository, rng))
        reference = trace(trained.load(torch.float64, "eager"), job)
        blocks = [key for key in reference if re.search(r"\b(h|layer|layers)\.\d+$", key) and key.count(".layer") < 2]
        for precision, dtype in DTYPES.items():
            run = trace(trained.load(dtype, "eager"), job)
            for kept in (list(reference), blocks, list(reference)[-1:]):
                answer = Answer(precision, quantised_or_hidden=len(kept) < len(reference))
                folder.add({key: reference[key] for key in kept}, {key: run[key] for key in kept}, answer)


def write_quantised_weights(folder: CaseFolder, rng: np.random.Generator) -> None:
    """Clean runs of trained models whose linear layers have int8 or int4 weights, declared and not."""
    for name in ("smollm2", "distilbert"):
        trained = MODELS[name]
        job = forward(trained.inputs(trained.repository, rng))
        reference = trace(trained.load(torch.float32), job)
        for format_name, largest in (("int8", 127), ("int4", 7)):
            model = trained.load(torch.float16)
            for module in model.modules():
                if isinstance(module, torch.nn.Linear):
                    weight = module.weight.detach().float().numpy().T
                    module.weight.data = torch.from_numpy(to_integers(weight, largest, 32).T.copy()).half()
            run = trace(model, job)
            folder.add(reference, run, Answer(format_name, note="noise_step", quantised_or_hidden=True))
            folder.add(reference, run, Answer(format_name, arguments=(f"--precision={format_name}",)))
