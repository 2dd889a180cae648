"""A tiny Llama with random weights, the same model in NumPy, and the llama.cpp that LLAMA_PREFIX names."""

import json
import os
import subprocess
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
from safetensors import safe_open

LAYERS, HEADS, KV_HEADS, HEAD_SIZE, HIDDEN = 2, 4, 2, 64, 96
WIDTH = HEADS * HEAD_SIZE
EPSILON, THETA = 1e-5, 1e4
SPECIAL = ["<unk>", "<s>", "</s>"]
VOCABULARY = len(SPECIAL) + 256


def random_weights():
    shapes = {"token_embd": (VOCABULARY, WIDTH), "output_norm": (WIDTH,), "output": (VOCABULARY, WIDTH)}
    for layer in range(LAYERS):
        kv, square = (KV_HEADS * HEAD_SIZE, WIDTH), (WIDTH, WIDTH)
        own = {"attn_norm": (WIDTH,), "attn_q": square, "attn_k": kv, "attn_v": kv, "attn_output": square}
        own |= {"ffn_norm": (WIDTH,), "ffn_gate": (HIDDEN, WIDTH), "ffn_up": (HIDDEN, WIDTH)}
        own |= {"ffn_down": (WIDTH, HIDDEN)}
        shapes |= {f"blk.{layer}.{name}": shape for name, shape in own.items()}
    rng = np.random.default_rng(0)
    weights = {name: rng.normal(len(shape) == 1, shape[-1] ** -0.5, shape) for name, shape in shapes.items()}
    # So that generation never ends early.
    weights["output"][: len(SPECIAL)] = 0
    return {name: weight.astype(np.float32) for name, weight in weights.items()}


def norm(x):
    return x / np.sqrt((x * x).mean(-1, keepdims=True) + EPSILON)


def rotated(x):
    pairs = x.reshape(len(x), -1, HEAD_SIZE).view(np.complex128)
    angles = np.outer(np.arange(len(x)), THETA ** -np.arange(0, 1, 2 / HEAD_SIZE))
    return (pairs * np.exp(1j * angles)[:, None]).view(np.float64)


def attention(q, k, v):
    k, v = (np.repeat(x.reshape(len(x), KV_HEADS, -1), HEADS // KV_HEADS, 1) for x in (k, v))
    scores = np.tril(np.exp(np.einsum("qhd,khd->hqk", q, k) / HEAD_SIZE**0.5))
    return np.einsum("hqk,khd->qhd", scores / scores.sum(-1, keepdims=True), v).reshape(len(q), -1)


class TinyModel:
    def __init__(self, folder):
        self.folder, self.weights = folder, random_weights()

    def tokens(self, text):
        """For text without spaces."""
        return [SPECIAL.index("<s>"), *(len(SPECIAL) + byte for byte in text.encode())]

    def forward(self, tokens):
        """Some of the tensors, under the names that the trace should have for them."""
        found = {}
        x = self.weights["token_embd"][tokens].astype(np.float64)
        for i in range(LAYERS):
            w = {name.split(".")[-1]: weight.T for name, weight in self.weights.items() if f"blk.{i}." in name}
            found[f"attn_norm-{i}.rms_norm"] = norm(x)
            h = found[f"attn_norm-{i}"] = norm(x) * w["attn_norm"]
            q, k, v = (found.setdefault(f"{part}cur-{i}", h @ w[f"attn_{part.lower()}"]) for part in "QKV")
            q, k = found[f"Qcur-{i}.rope"], found[f"Kcur-{i}.rope"] = rotated(q), rotated(k)
            mixed = found[f"kqv_out-{i}"] = attention(q, k, v)
            x = found[f"ffn_inp-{i}"] = x + mixed @ w["attn_output"]
            h = found[f"ffn_norm-{i}"] = norm(x) * w["ffn_norm"]
            gate = found[f"ffn_gate-{i}"] = h @ w["ffn_gate"]
            x = found[f"l_out-{i}"] = x + (gate / (1 + np.exp(-gate)) * (h @ w["ffn_up"])) @ w["ffn_down"]
        found["result_output"] = norm(x) * self.weights["output_norm"] @ self.weights["output"].T
        return found

    def gguf(self, form="F32"):
        gguf = pytest.importorskip("gguf")
        path = self.folder / f"tiny {form}.gguf"
        if path.exists():
            return path
        writer = gguf.GGUFWriter(path, "llama")
        writer.add_block_count(LAYERS)
        writer.add_context_length(512)
        writer.add_embedding_length(WIDTH)
        writer.add_feed_forward_length(HIDDEN)
        writer.add_head_count(HEADS)
        writer.add_head_count_kv(KV_HEADS)
        writer.add_rope_freq_base(THETA)
        writer.add_layer_norm_rms_eps(EPSILON)
        writer.add_tokenizer_model("llama")
        writer.add_token_list([*SPECIAL, *(f"<0x{byte:02X}>" for byte in range(256))])
        writer.add_token_types([gguf.TokenType.CONTROL] * len(SPECIAL) + [gguf.TokenType.BYTE] * 256)
        writer.add_add_space_prefix(False)
        for name, weight in self.weights.items():
            kind = gguf.GGMLQuantizationType[form if weight.ndim == 2 else "F32"]
            writer.add_tensor(f"{name}.weight", gguf.quants.quantize(weight, kind), raw_dtype=kind)
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
        writer.close()
        return path


@dataclass
class Recording:
    """Read with the safetensors package. Each step maps a traced name to its attributes, with `stored` and `values`."""

    folder: Path
    status: int
    stdout: bytes
    stderr: str

    def steps(self):
        steps = {}
        for path in sorted(self.folder.glob("rank0/*.safetensors")):
            with safe_open(path, "numpy") as file:
                attributes = json.loads(file.metadata().get("kernelscope.tensors", "{}"))
                for name in json.loads(file.metadata()["kernelscope.order"]):
                    step, traced = steps.setdefault(attributes[name]["step"], {}), name.partition("#")[0]
                    assert traced not in step
                    step[traced] = {**attributes[name], "stored": name, "values": file.get_tensor(name)}
        return list(steps.values())


@dataclass
class LlamaCpp:
    prefix: Path

    @property
    def is_old(self):
        """From before llama-cli became a chat, and --flash-attn took a value."""
        return not (self.prefix / "bin/llama-completion").exists()

    def program(self, name, model, *options):
        return [self.prefix / f"bin/llama-{name}", "-m", model, "-t", "1", *options]

    def completion(self, model, prompt, *options, flash=False, new_tokens=1):
        attention = ["-fa"] * flash if self.is_old else ["-fa", "on" if flash else "off"]
        options = ["-p", prompt, "-n", new_tokens, "--temp", "0", "-no-cnv", *attention, *options]
        return self.program("cli" if self.is_old else "completion", model, *options)


@pytest.fixture(scope="session")
def llama():
    if not os.environ.get("LLAMA_PREFIX"):
        pytest.skip("LLAMA_PREFIX does not name an installation of llama.cpp")
    return LlamaCpp(Path(os.environ["LLAMA_PREFIX"]).resolve())


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    return TinyModel(tmp_path_factory.mktemp("models"))


@pytest.fixture(scope="session")
def record(build, tmp_path_factory):
    def run(command, *options, status=0):
        folder = tmp_path_factory.mktemp("trace")
        words = [build / "bin/kernelscope", "record", folder, *options, "--", *map(str, command)]
        done = subprocess.run(words, capture_output=True, stdin=subprocess.DEVNULL, timeout=300)
        recording = Recording(folder, done.returncode, done.stdout, done.stderr.decode(errors="replace"))
        assert recording.status == status, recording.stderr[-3000:]
        return recording

    return run


@pytest.fixture(scope="session")
def unwatched():
    """Runs a command without `record`, and returns what it printed."""

    def run(command):
        words = list(map(str, command))
        return subprocess.run(words, capture_output=True, stdin=subprocess.DEVNULL, timeout=300, check=True).stdout

    return run
