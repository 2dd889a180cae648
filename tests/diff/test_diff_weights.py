"""Checkpoints against their conversions. The files are written, and the weights quantised, by the gguf package."""

import json

import gguf
import ml_dtypes
import numpy as np
import pytest
from safetensors.numpy import save_file

WIDTH, HEADS, KV_HEADS, LAYERS, VOCABULARY = 128, 4, 2, 3, 96
KV_WIDTH = WIDTH // HEADS * KV_HEADS
LLAMA = {
    "input_layernorm": [WIDTH],
    "self_attn.q_proj": [WIDTH, WIDTH],
    "self_attn.k_proj": [KV_WIDTH, WIDTH],
    "self_attn.v_proj": [KV_WIDTH, WIDTH],
    "self_attn.o_proj": [WIDTH, WIDTH],
    "post_attention_layernorm": [WIDTH],
    "mlp.gate_proj": [160, WIDTH],
    "mlp.up_proj": [160, WIDTH],
    "mlp.down_proj": [WIDTH, 160],
}


def checkpoint(rng, sites=LLAMA, layer="model.layers.{}.", outer=("model.embed_tokens", "model.norm")):
    shapes = {outer[0]: [VOCABULARY, WIDTH], outer[1]: [WIDTH]}
    shapes |= {layer.format(at) + site: shape for at in range(LAYERS) for site, shape in sites.items()}
    return {f"{name}.weight": (0.05 * rng.standard_t(6, shape)).astype("f4") for name, shape in shapes.items()}


def interleave(weight, heads):
    return weight.reshape(heads, 2, -1, *weight.shape[1:]).swapaxes(1, 2).reshape(weight.shape)


def renamed(weights, architecture="LLAMA"):
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH[architecture], LAYERS)
    return {names.get_name(name, try_suffixes=(".weight", ".bias")): value for name, value in weights.items()}


def as_llama(weights):
    port = renamed(weights)
    for name in port:
        if "attn_q" in name or "attn_k" in name:
            port[name] = interleave(port[name], HEADS if "attn_q" in name else KV_HEADS)
    return port


@pytest.fixture
def write_gguf(tmp_path):
    def write(port, kind="F16", architecture="llama", name="model.gguf", **options):
        writer = gguf.GGUFWriter(tmp_path / name, architecture, **options)
        writer.add_head_count(HEADS)
        writer.add_head_count_kv(KV_HEADS)
        for key, weight in port.items():
            stored = gguf.GGMLQuantizationType[kind if weight.ndim > 1 else "F32"]
            writer.add_tensor(key, gguf.quants.quantize(np.ascontiguousarray(weight), stored), raw_dtype=stored)
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
        writer.close()
        return tmp_path / name

    return write


@pytest.fixture
def write_folder(tmp_path):
    def write(weights, name="original"):
        (tmp_path / name).mkdir(exist_ok=True)
        (tmp_path / name / "config.json").write_text('{"model_type": "llama"}')
        (tmp_path / name / "merges.txt").write_text("a b\n")
        save_file({key: np.ascontiguousarray(x) for key, x in weights.items()}, tmp_path / name / "model.safetensors")
        return tmp_path / name

    return write


@pytest.fixture
def compare(kernelscope):
    def run(*arguments):
        process = kernelscope("diff", *arguments, "--json")
        assert process.returncode in (0, 1), process.stderr
        return json.loads(process.stdout)

    return run


def patterns(report):
    return {fault["name"]: fault["pattern"] for fault in report["faults"]}


@pytest.mark.parametrize("kind", ["F32", "F16", "BF16", "Q8_0", "Q5_0", "Q5_1", "Q4_0", "Q4_1", "MXFP4"])
def test_a_right_conversion_passes_in_both_directions(rng, write_folder, write_gguf, compare, kind):
    weights = checkpoint(rng)
    sides = write_folder(weights), write_gguf(as_llama(weights), kind)
    for report in (compare(*sides, "--strict"), compare(sides[1], sides[0] / "model.safetensors", "--strict")):
        assert (report["verdict"], report["ok"], report["compared"]) == ("ok", True, len(weights))
        assert report["warnings"] == []


@pytest.mark.parametrize("kind", ["F16", "Q4_0"])
def test_every_wrong_weight_is_named_with_its_pattern(rng, write_folder, write_gguf, compare, kind):
    weights = checkpoint(rng)
    port = as_llama(weights)
    port["blk.0.attn_q.weight"] = weights["model.layers.0.self_attn.q_proj.weight"]
    port["blk.0.ffn_norm.weight"] = port["blk.0.ffn_norm.weight"] + 1
    port["blk.1.attn_output.weight"] = port["blk.1.attn_output.weight"].T
    port["blk.1.ffn_down.weight"] = port["blk.1.ffn_down.weight"] * 1.05
    port["blk.2.attn_v.weight"] = interleave(port["blk.2.attn_v.weight"], KV_HEADS)
    port["blk.2.ffn_up.weight"] = port["blk.1.ffn_up.weight"]
    del port["blk.2.ffn_gate.weight"]
    report = compare(write_folder(weights), write_gguf(port, kind))
    assert patterns(report) == {
        "blk.0.attn_q.weight": "permuted",
        "blk.0.ffn_norm.weight": "offset",
        "blk.1.attn_output.weight": "transposed",
        "blk.1.ffn_down.weight": "scaled",
        "blk.2.attn_v.weight": "permuted",
        "blk.2.ffn_gate.weight": "mismatch",
        "blk.2.ffn_up.weight": "diffuse",
    }
    evidence = {fault["name"]: fault["evidence"] for fault in report["faults"]}
    assert evidence["blk.0.attn_q.weight"]["unchanged"]
    assert evidence["blk.1.ffn_down.weight"]["factor"] == pytest.approx(1.05, abs=0.01)
    assert evidence["blk.2.ffn_up.weight"]["copy_of"] == "model.layers.1.mlp.up_proj.weight"


def test_q_and_k_that_are_never_permuted_are_all_listed(rng, write_folder, write_gguf, kernelscope):
    weights = checkpoint(rng)
    process = kernelscope("diff", write_folder(weights), write_gguf(renamed(weights)))
    assert process.returncode == 1
    for layer in range(LAYERS):
        assert f"blk.{layer}.attn_q.weight" in process.stdout.split("paired:")[0]
        assert f"blk.{layer}.attn_k.weight" in process.stdout.split("paired:")[0]
    assert "6 of 29 tensors are wrong" in process.stdout


def test_the_architecture_says_whether_q_and_k_are_permuted(rng, write_folder, write_gguf, compare):
    weights = checkpoint(rng)
    assert compare(write_folder(weights), write_gguf(renamed(weights), architecture="qwen2"))["verdict"] == "ok"
    assert len(compare(write_folder(weights), write_gguf(as_llama(weights), architecture="qwen2"))["faults"]) == 6


def test_an_unknown_architecture_never_passes_and_still_shows_a_lone_fault(rng, write_folder, write_gguf, compare):
    weights = checkpoint(rng)
    port = {name: value * 2 if "ffn_norm" in name else value for name, value in as_llama(weights).items()}
    report = compare(write_folder(weights), write_gguf(port, architecture="novel"))
    assert report["verdict"] == "undecided"
    assert {tensor["name"][6:] for tensor in report["tensors"] if tensor["status"] != "ok"} == {"ffn_norm.weight"}
    port["blk.0.attn_q.weight"] = weights["model.layers.0.self_attn.q_proj.weight"]
    report = compare(write_folder(weights), write_gguf(port, architecture="novel"))
    assert list(patterns(report)) == ["blk.0.attn_q.weight"]


@pytest.mark.parametrize("rows", [slice(None), slice(32, 64)])
@pytest.mark.parametrize("factor", [0.9, 1.1])
def test_a_gain_within_the_noise_is_found_in_a_weight_or_in_one_head(
    rng, write_folder, write_gguf, compare, rows, factor
):
    weights = checkpoint(rng)
    port = as_llama(weights)
    port["blk.1.attn_q.weight"][rows] *= factor
    report = compare(write_folder(weights), write_gguf(port, "Q4_0"))
    assert list(patterns(report)) == ["blk.1.attn_q.weight"]


@pytest.mark.parametrize("kind", ["BF16", "Q8_0", "Q4_0"])
@pytest.mark.parametrize("spoil", [np.zeros_like, np.flipud, np.negative, lambda x: np.where(x == x.max(), -x, x)])
def test_gross_errors_and_one_wrong_element_are_never_rounding(rng, write_folder, write_gguf, compare, kind, spoil):
    weights = checkpoint(rng)
    port = as_llama(weights)
    port["blk.1.ffn_up.weight"] = spoil(port["blk.1.ffn_up.weight"])
    assert list(patterns(compare(write_folder(weights), write_gguf(port, kind)))) == ["blk.1.ffn_up.weight"]


@pytest.mark.filterwarnings("ignore:overflow")
def test_a_weight_that_overflows_f16(rng, write_folder, write_gguf, compare):
    weights = checkpoint(rng)
    weights["model.layers.0.mlp.up_proj.weight"][3, 4] = 1e5
    assert patterns(compare(write_folder(weights), write_gguf(as_llama(weights)))) == {
        "blk.0.ffn_up.weight": "nonfinite"
    }


def test_tied_embeddings(rng, write_folder, write_gguf, compare):
    weights = checkpoint(rng)
    port, embedding = as_llama(weights), weights["model.embed_tokens.weight"]
    assert compare(write_folder(weights), write_gguf(port | {"output.weight": embedding}), "--strict")["ok"]
    assert compare(write_folder(weights | {"lm_head.weight": embedding}), write_gguf(port), "--strict")["ok"]
    dropped = compare(write_folder(weights | {"lm_head.weight": embedding[::-1]}), write_gguf(port))
    assert [fault["reference_name"] for fault in dropped["faults"]] == ["lm_head.weight"]


def test_gemmas_norms_are_stored_plus_one(rng, write_folder, write_gguf, compare):
    weights = checkpoint(rng)
    port = {name: value + 1 if value.ndim == 1 else value for name, value in renamed(weights).items()}
    port["blk.1.attn_norm.weight"] = weights["model.layers.1.input_layernorm.weight"]
    report = compare(write_folder(weights), write_gguf(port, architecture="gemma"))
    assert patterns(report) == {"blk.1.attn_norm.weight": "offset"}


def test_conv1d_is_stored_transposed(rng, write_folder, write_gguf, compare):
    sites = {"attn.c_attn": [WIDTH, 3 * WIDTH], "attn.c_proj": [WIDTH, WIDTH], "mlp.c_fc": [WIDTH, 160]}
    weights = checkpoint(rng, sites, "transformer.h.{}.", ("transformer.wte", "transformer.ln_f"))
    port = renamed(weights, "GPT2")
    forgotten = ["blk.1.attn_output.weight", "blk.2.ffn_up.weight"]
    port = {name: value.T if "blk" in name and name not in forgotten else value for name, value in port.items()}
    report = compare(write_folder(weights), write_gguf(port, "Q8_0", "gpt2"))
    assert patterns(report) == dict(zip(forgotten, ["transposed", "mismatch"], strict=True))


def test_fused_heads_are_stored_as_q_then_k_then_v(rng, write_folder, write_gguf, compare):
    sites = {"self_attention.query_key_value": [WIDTH + 2 * KV_WIDTH, WIDTH]}
    weights = checkpoint(rng, sites, "transformer.h.{}.", ("transformer.word_embeddings", "transformer.ln_f"))
    port = renamed(weights, "FALCON")
    for name in ("blk.0.attn_qkv.weight", "blk.1.attn_qkv.weight"):
        groups = port[name].reshape(KV_HEADS, -1, WIDTH // HEADS, WIDTH)
        port[name] = np.concatenate(
            [part.reshape(-1, WIDTH) for part in (groups[:, :-2], groups[:, -2], groups[:, -1])]
        )
    report = compare(write_folder(weights), write_gguf(port, architecture="falcon"))
    assert list(patterns(report)) == ["blk.2.attn_qkv.weight"]


def test_stacked_and_fused_experts(rng, write_folder, write_gguf, compare):
    gate, up = (0.05 * rng.standard_normal((2, 4, 32, WIDTH))).astype("f4")
    at = "model.layers.0.mlp.experts."
    fused = {at + "gate_up_proj": np.concatenate([gate, up], 1)}
    apart = {f"{at}{n}.{site}_proj.weight": x[n] for site, x in (("gate", gate), ("up", up)) for n in range(4)}
    port = {"blk.0.ffn_gate_exps.weight": gate, "blk.0.ffn_up_exps.weight": up[[0, 1, 3, 2]]}
    stored = write_gguf(port, "Q8_0", "qwen3moe")
    assert patterns(compare(write_folder(fused), stored)) == {"blk.0.ffn_up_exps.weight": "permuted"}
    report = compare(write_folder(apart), stored)
    assert {fault["name"]: fault["evidence"]["copy_of"] for fault in report["faults"]} == {
        "blk.0.ffn_up_exps.weight[2]": at + "3.up_proj.weight",
        "blk.0.ffn_up_exps.weight[3]": at + "2.up_proj.weight",
    }


def test_what_was_not_compared_is_said(rng, write_folder, write_gguf, compare):
    weights = checkpoint(rng)
    port = as_llama(weights) | {"rope_freqs.weight": np.ones(16, "f4")}
    port["token_embd.weight"] = port["token_embd.weight"][:90]
    original = write_folder(weights | {"vision_tower.layers.0.mlp.up_proj.weight": np.ones((3, 5), "f4")})
    report = compare(original, write_gguf(port))
    assert report["verdict"] == "ok"
    assert report["only_in_reference"] == ["vision_tower.layers.0.mlp.up_proj.weight"]
    assert (report["only_in_run"], report["partly_compared"]) == (["rope_freqs.weight"], ["token_embd.weight"])
    extra = port | {"blk.0.attn_q.bias": rng.standard_normal(WIDTH).astype("f4")}
    assert compare(original, write_gguf(extra))["verdict"] == "undecided"


def test_a_split_file_is_read_whole(rng, write_folder, write_gguf, compare, tmp_path):
    weights = checkpoint(rng)
    (tmp_path / "split").mkdir()
    write_gguf(as_llama(weights), name="split/model.gguf", split_max_tensors=12)
    for path in (tmp_path / "split", tmp_path / "split" / "model-00001-of-00003.gguf"):
        report = compare(write_folder(weights), path, "--strict")
        assert (report["verdict"], report["compared"], report["warnings"]) == ("ok", len(weights), [])


def test_layers_are_ranked_by_the_error_that_quantising_adds(rng, write_folder, write_gguf, compare):
    weights = checkpoint(rng)
    for layer, outlier in ((1, 0.6), (2, 0.3)):
        weights[f"model.layers.{layer}.mlp.up_proj.weight"][:, ::32] = outlier
    port = as_llama(weights)
    report = compare(write_folder(weights), write_gguf(port, "Q4_0"))
    kind, errors = gguf.GGMLQuantizationType.Q4_0, {}
    for tensor in report["tensors"]:
        if (x := port[tensor["name"]]).ndim == 2:
            error = np.linalg.norm(gguf.quants.dequantize(gguf.quants.quantize(x, kind), kind) - x) / np.linalg.norm(x)
            assert tensor["error"] == pytest.approx(error, rel=1e-3)
            errors.setdefault(tensor["name"][:5] if "blk" in tensor["name"] else tensor["name"], []).append(error**2)
    ranked = [note["name"] for note in report["notes"] if note["kind"] == "quantization"]
    assert ranked == sorted(errors, key=lambda layer: -np.mean(errors[layer]))


def test_two_ggufs(rng, write_gguf, compare):
    port = as_llama(checkpoint(rng))
    original = write_gguf(port, name="f16.gguf")
    assert compare(original, write_gguf(port, "Q4_0"))["verdict"] == "ok"
    port["blk.2.ffn_up.weight"] = port["blk.2.ffn_up.weight"] * 1.05
    assert patterns(compare(original, write_gguf(port, "Q4_0"))) == {"blk.2.ffn_up.weight": "scaled"}


def test_no_error_is_carried_between_the_weights_of_two_folders(rng, write_folder, compare):
    weights = checkpoint(rng)
    run = {name: value.astype(ml_dtypes.bfloat16).astype("f4") for name, value in weights.items()}
    wrong = {"model.layers.0.mlp.up_proj.weight": 3, "model.layers.1.input_layernorm.weight": 1.02}
    run |= {name: run[name] * factor for name, factor in wrong.items()}
    assert patterns(compare(write_folder(weights), write_folder(run, "run"))) == dict.fromkeys(wrong, "scaled")


def test_fp8_codes_are_multiplied_by_their_scales(rng, write_folder, compare):
    weights = checkpoint(rng)
    run = dict(weights)
    for name in (name for name in weights if "proj" in name):
        scale = np.abs(weights[name]).max(1, keepdims=True) / 448
        run |= {name: (weights[name] / scale).astype(ml_dtypes.float8_e4m3fn), name + "_scale": scale}
    assert compare(write_folder(weights), write_folder(run, "run"), "--strict")["ok"]
    run["model.layers.1.mlp.up_proj.weight_scale"] *= 1.02
    assert patterns(compare(write_folder(weights), write_folder(run, "run"))) == {
        "model.layers.1.mlp.up_proj.weight": "scaled"
    }


def test_noise_that_no_format_accounts_for(rng, write_folder, compare):
    weights = checkpoint(rng)
    noisy = {name: x + 0.004 * rng.standard_normal(x.shape, "f4") for name, x in weights.items() if "up_proj" in name}
    sides = write_folder(weights), write_folder(weights | noisy, "run")
    assert compare(*sides)["verdict"] == "undecided"
    assert compare(*sides, "--precision", "*.up_proj=int4")["verdict"] == "ok"
    assert len(compare(*sides, "--precision", "bf16")["faults"]) == LAYERS
    name, one = noisy.popitem()
    assert list(patterns(compare(sides[0], write_folder(weights | {name: one}, "run")))) == [name]


def test_exact_and_unrelated_files(rng, write_folder, write_gguf, compare, kernelscope):
    weights = checkpoint(rng)
    assert compare(write_folder(weights), write_gguf(as_llama(weights), "F32"), "--exact")["ok"]
    assert not compare(write_folder(weights), write_gguf(as_llama(weights), "F16"), "--exact")["ok"]
    process = kernelscope("diff", write_folder({"other": np.ones(7, "f4")}), write_gguf(as_llama(weights)))
    assert process.returncode == 2
    assert "no weights pair up" in process.stderr
