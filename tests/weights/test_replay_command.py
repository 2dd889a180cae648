"""`kernelscope replay`, the run's weights and `--save`. The command runs in this process, which has PyTorch loaded."""

import copy
import json
import os
import runpy
import sys

import numpy as np
import pytest

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")
ks = pytest.importorskip("kernelscope")
from kernelscope._replay_command import main  # noqa: E402
from safetensors.torch import save_file  # noqa: E402

PROMPT = torch.tensor([[5, 9, 33, 71, 2, 48, 17, 90, 64, 21, 7, 55]])
DOWN, UP = "model.layers.1.mlp.down_proj", "model.layers.0.mlp.up_proj"
MODEL_FILE = """
import torch
def build():
    print("a model may print")
    torch.manual_seed(0)
    return torch.nn.Sequential(torch.nn.Linear(32, 64), torch.nn.Tanh(), torch.nn.Linear(64, 32))
def fail():
    raise SystemExit(0)
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    torch.manual_seed(0)
    sizes = {"vocab_size": 96, "hidden_size": 64, "intermediate_size": 96, "num_hidden_layers": 2}
    config = transformers.LlamaConfig(**sizes, num_attention_heads=2, initializer_range=0.1, tie_word_embeddings=True)
    path = tmp_path_factory.mktemp("llama")
    transformers.LlamaForCausalLM(config).save_pretrained(path)
    return path


@pytest.fixture
def model(folder):
    return transformers.LlamaForCausalLM.from_pretrained(folder)


@pytest.fixture
def run(tmp_path):
    return tmp_path / "run"


@pytest.fixture
def command(capsys):
    def call(*words):
        capsys.readouterr()
        status = main([*map(str, words), "--json"])
        printed = capsys.readouterr()
        return status, json.loads(printed.out) if printed.out else printed.err

    return call


def blamed(report):
    return [(fault["reference_name"], fault["evidence"].get("weight")) for fault in report["faults"]]


def spoil_output(model, name, factor):
    return model.get_submodule(name).register_forward_hook(lambda _module, _args, output: output * factor)


def record(run, model, tokens=PROMPT):
    with ks.trace(run, model, inputs=True), torch.no_grad():
        model(tokens)


def write_weights(model, path):
    save_file({name: weight.detach() for name, weight in model.named_parameters()}, path)
    return path


def test_decode_steps_of_a_padded_batch_pass_and_a_fault_in_them_is_found(folder, model, run, command, tmp_path):
    tokens = torch.cat([PROMPT, PROMPT.flip(1)])
    mask = (torch.arange(12) >= torch.tensor([[0], [3]])).long()
    options = {"attention_mask": mask, "max_new_tokens": 3, "min_new_tokens": 3, "pad_token_id": 0}
    with ks.trace(run, model.bfloat16()):
        model.generate(tokens, **options)
    status, report = command(folder, run, "--require-decided")
    assert (status, report["verdict"], report["checked_share"]) == (0, "ok", 1)

    model.get_submodule(DOWN).register_forward_hook(lambda _m, _a, out: out * (1.1 if out.shape[1] == 1 else 1))
    with ks.trace(tmp_path / "wrong", model):
        model.generate(tokens, **options)
    status, report = command(folder, tmp_path / "wrong", "--html", tmp_path / "page.html")
    assert (status, blamed(report)) == (1, [(DOWN, None)])
    assert DOWN in (tmp_path / "page.html").read_text()


def test_a_wrong_weight_and_a_wrong_kernel_are_different_findings(folder, model, run, command, tmp_path):
    reference = copy.deepcopy(model)
    model.bfloat16().get_submodule(UP).weight.data *= 1.05
    spoil_output(model, DOWN, 1.05)
    record(run, model)
    weights = write_weights(model, tmp_path / "weights.safetensors")
    expected = [(UP, f"{UP}.weight"), (DOWN, None)]
    assert blamed(command(folder, run, "--weights", weights)[1]) == expected

    before = {name: (weight, weight.clone()) for name, weight in reference.named_parameters()}
    for report in (ks.replay(reference, model, (PROMPT,)), ks.replay(reference, run, (PROMPT,), weights=weights)):
        assert blamed(json.loads(report.to_json())) == expected
    for name, weight in reference.named_parameters():
        assert weight is before[name][0] and torch.equal(weight, before[name][1])
    assert reference.lm_head.weight is reference.model.embed_tokens.weight


def test_weights_that_were_written_after_the_run_are_not_taken_for_its_own(folder, model, run, command, tmp_path):
    model.get_submodule(UP).weight.data *= 1.05
    weights = write_weights(model, tmp_path / "weights.safetensors")
    model.config._name_or_path = str(weights)
    record(run, model)
    assert blamed(command(folder, run)[1]) == [(UP, f"{UP}.weight")]

    an_hour_later = weights.stat().st_mtime + 3600
    os.utime(weights, (an_hour_later, an_hour_later))
    report = command(folder, run)[1]
    assert blamed(report) == [(UP, None)]
    assert any("has changed since the trace was recorded" in note["text"] for note in report["notes"])


def test_rounded_weights_from_a_gguf_file_are_no_noise(folder, model, run, command, tmp_path):
    gguf = pytest.importorskip("gguf")
    writer, names = gguf.GGUFWriter(tmp_path / "q4.gguf", "llama"), gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, 2)
    writer.add_head_count(2)
    for name, weight in model.named_parameters():
        kind = gguf.GGMLQuantizationType["Q4_0" if weight.ndim == 2 else "F32"]
        is_rotated = "q_proj" in name or "k_proj" in name
        rows = np.arange(64).reshape(2, 2, 16).swapaxes(1, 2).ravel() if is_rotated else np.arange(len(weight))
        codes = gguf.quants.quantize(weight.detach().numpy()[rows], kind)
        writer.add_tensor(names.get_name(name, try_suffixes=(".weight",)), codes, raw_dtype=kind)
        weight.data[rows] = torch.tensor(gguf.quants.dequantize(codes, kind))
    for write in (
        writer.write_header_to_file,
        writer.write_kv_data_to_file,
        writer.write_tensors_to_file,
        writer.close,
    ):
        write()
    spoil_output(model, DOWN, 1.001)
    record(run, model)
    assert blamed(command(folder, run, "--weights", tmp_path / "q4.gguf")[1]) == [(DOWN, None)]


def test_saved_faults_fail_until_they_are_fixed(folder, model, run, command, tmp_path, monkeypatch):
    right = copy.deepcopy(model)
    model.get_submodule(UP).weight.data *= 1.05
    spoil_output(model, DOWN, 1.01)
    record(run, model)
    weights = write_weights(model, tmp_path / 'it\'s "wrong".safetensors')
    assert command(folder, run, "--weights", weights, "--save", tmp_path / "saved")[0] == 1
    of_weight, of_kernel = tmp_path / "saved" / f"01-{UP}", tmp_path / "saved" / f"02-{DOWN}"

    def check(place, *words):
        monkeypatch.setattr(sys, "argv", ["check.py", *map(str, words)])
        runpy.run_path(str(place / "check.py"))

    for place in (of_weight, of_kernel):
        with pytest.raises(AssertionError, match="scaled"):
            check(place)
    write_weights(right, weights)
    check(of_weight)
    saved = ks.load(of_kernel / "step.safetensors")
    fixed = saved["argument:0"][0] @ saved[f"weight:{DOWN}.weight"].T
    np.save(tmp_path / "fixed.npy", fixed)
    check(of_kernel, tmp_path / "fixed.npy")
    with pytest.raises(AssertionError):
        ks.testing.assert_fixed(of_kernel, np.zeros_like(fixed))
    assert np.array_equal(saved[f"input:{DOWN}:input"], saved["argument:0"])
    assert "not an empty folder" in command(folder, run, "--save", tmp_path / "saved")[1]


def test_a_function_in_a_file(run, command, tmp_path):
    (tmp_path / "net.py").write_text(MODEL_FILE)
    net = runpy.run_path(str(tmp_path / "net.py"))["build"]()
    net[1] = torch.nn.Hardtanh()
    record(run, net, torch.randn(16, 32))
    status, report = command(f"{tmp_path}/net.py:build", run)
    assert (status, blamed(report)) == (1, [("1", None)])
    for name, cause in ((":fail", "no verdict"), (":absent", 'no function "absent"'), ("", "name the function")):
        status, message = command(f"{tmp_path}/net.py{name}", run)
        assert status == 2 and cause in message
    assert "is an input" in command(f"{tmp_path}/net.py:build", run, "--html", tmp_path / "net.py")[1]


def test_a_models_own_code_runs_only_when_told_to(model, run, command, tmp_path, monkeypatch):
    monkeypatch.setattr(transformers.dynamic_module_utils, "HF_MODULES_CACHE", str(tmp_path / "modules"))
    monkeypatch.setattr(sys, "path", list(sys.path))
    own = tmp_path / "own"
    own.mkdir()
    (own / "config.json").write_text('{"model_type": "novel", "auto_map": {"AutoConfig": "novel.Config"}}')
    (own / "novel.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w').close()")
    record(run, model)
    status, message = command(own, run)
    assert status == 2 and "--trust-remote-code" in message and not (tmp_path / "ran").exists()
    command(own, run, "--trust-remote-code")
    assert (tmp_path / "ran").exists()


def test_a_trace_that_does_not_give_one_whole_input_never_passes(folder, model, command, tmp_path, monkeypatch):
    with ks.trace(tmp_path / "two", model), torch.no_grad():
        model(PROMPT[:, 3:9])
        model(PROMPT)
    assert command(folder, tmp_path / "two")[1]["verdict"] == "undecided"
    with ks.trace(tmp_path / "beams", model):
        model.generate(PROMPT, max_new_tokens=2, min_new_tokens=2, num_beams=2, pad_token_id=0)
    with ks.trace(tmp_path / "bare"):
        ks.record("logits", PROMPT.float())
    monkeypatch.setenv("KERNELSCOPE_TRACE_STEPS", "1")
    with ks.trace(tmp_path / "late", model):
        model.generate(PROMPT, max_new_tokens=2, min_new_tokens=2, pad_token_id=0)
    monkeypatch.delenv("KERNELSCOPE_TRACE_STEPS")
    for name, cause in (("beams", "beam search"), ("bare", "inputs=True"), ("late", "first token")):
        status, message = command(folder, tmp_path / name)
        assert status == 2 and cause in message


def test_without_pytorch_it_says_what_to_install(kernelscope, tmp_path):
    (tmp_path / "torch.py").write_text("raise ModuleNotFoundError('No module named torch', name='torch')")
    np.save(tmp_path / "run.npy", np.ones(3))
    path = os.pathsep.join([str(tmp_path), os.environ.get("PYTHONPATH", "")])
    environment = os.environ | {"PYTHONPATH": path, "KERNELSCOPE_PYTHON": sys.executable}
    process = kernelscope("replay", "some/model", tmp_path / "run.npy", env=environment)
    assert (process.returncode, process.stdout) == (2, "")
    assert "pip install torch" in process.stderr
