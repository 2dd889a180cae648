"""Replay of models that others wrote, with their caches, masks and routers."""

import pytest

ks = pytest.importorskip("kernelscope", reason="build with -DKERNELSCOPE_PYTHON=ON")
torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")

from .models import WORDS, names, narrowed, scale, tokens  # noqa: E402

SIZES = {"hidden_size": 64, "intermediate_size": 96, "num_hidden_layers": 2, "num_attention_heads": 4}


def model(kind, **settings):
    config = transformers.AutoConfig.for_model(
        kind, vocab_size=WORDS, num_key_value_heads=2, initializer_range=0.15, **SIZES, **settings
    )
    return transformers.AutoModelForCausalLM.from_config(config).eval()


def test_left_padding_with_another_attention(device):
    reference = model("llama").to(device)
    run = narrowed(reference)
    run.set_attn_implementation("eager")
    batch = torch.cat([tokens(0), tokens(1)]).to(device)
    mask = torch.ones_like(batch)
    mask[1, :15] = 0
    given = {"input_ids": batch, "attention_mask": mask}
    report = ks.replay(reference, run, kwargs=given)
    assert (report.verdict, report.partly_compared) == ("ok", ()), report
    run.model.layers[1].self_attn.scaling *= 1.1
    assert names(ks.replay(reference, run, kwargs=given)) == ["model.layers.1.self_attn.o_proj:input"]


def test_a_decode_step_leaves_its_cache_alone():
    reference = model("llama")
    run = narrowed(reference)
    with torch.no_grad():
        cache = run(tokens()).past_key_values
    given = {"input_ids": torch.tensor([[5]]), "past_key_values": cache}
    assert ks.replay(reference, run, kwargs=given).verdict == "ok"
    scale(run.model.layers[0].self_attn.k_proj, 1.03)
    assert names(ks.replay(reference, run, kwargs=given)) == ["model.layers.0.self_attn.k_proj"]
    assert cache.get_seq_length() == tokens().shape[1]


def test_a_trace_of_generation_against_one_pass(tmp_path):
    reference = model("llama", eos_token_id=None)
    run = narrowed(reference)
    projection = run.model.layers[1].mlp.up_proj
    forward = projection.forward
    projection.forward = lambda x: forward(x) * (1.05 if x.shape[1] == 1 else 1)
    with ks.trace(tmp_path, run):
        sequence = run.generate(tokens(), max_new_tokens=4, do_sample=False)
    report = ks.replay(reference, tmp_path, (sequence[:, :-1],))
    assert names(report) == ["model.layers.1.mlp.up_proj"], report


@pytest.mark.parametrize("implementation", ["eager", "grouped_mm", "batched_mm"])
def test_experts(implementation, device):
    reference = model("mixtral", num_local_experts=8).to(device)
    for layer in reference.model.layers:
        layer.mlp.gate.weight.data += layer.mlp.gate.weight[:1] * 8  # The same choices, with more rounding.
    run = narrowed(reference)
    run.set_experts_implementation(implementation)
    given = (torch.cat([tokens(seed) for seed in range(4)]).to(device),)
    report = ks.replay(reference, run, given)
    assert report.verdict == "ok", report
    assert "took the run's choice" in str(report)
    run.model.layers[1].mlp.experts.down_proj.data[3] *= 1.2
    assert names(ks.replay(reference, run, given)) == ["model.layers.1.mlp.experts"]
