"""llama.cpp against runs that cut the same tokens into other steps: its own, and those of transformers."""

import json

import pytest

PROMPT, NEW_TOKENS = "Once-upon-a-time", 4
TOKEN_BY_TOKEN = ("-ub", "1")


@pytest.fixture(scope="module")
def complete(llama, tiny, record):
    def run(*options, model=tiny, prompt=PROMPT):
        return record(llama.completion(model.gguf(), prompt, *options, new_tokens=NEW_TOKENS)).folder

    return run


@pytest.fixture(scope="module")
def whole(complete):
    return complete()


@pytest.fixture(scope="module")
def token_by_token(complete):
    return complete(*TOKEN_BY_TOKEN)


@pytest.fixture(scope="module")
def wrong_token_by_token(complete, tiny, tmp_path_factory):
    wrong = type(tiny)(tmp_path_factory.mktemp("wrong"))
    wrong.weights["blk.1.ffn_up"] *= 1.05
    return complete(*TOKEN_BY_TOKEN, model=wrong)


@pytest.fixture(scope="module")
def generated(tiny, tmp_path_factory):
    """The same model in transformers, with a cache."""
    gguf, ks, torch, transformers = map(pytest.importorskip, ["gguf", "kernelscope", "torch", "transformers"])
    sizes = {"hidden_size": 256, "intermediate_size": 96, "num_attention_heads": 4, "num_key_value_heads": 2}
    config = transformers.LlamaConfig(**sizes, vocab_size=259, num_hidden_layers=2, rms_norm_eps=1e-5)
    model = transformers.LlamaForCausalLM(config).eval()
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, 2)
    for name, parameter in model.named_parameters():
        weight = torch.from_numpy(tiny.weights[names.get_name(name.removesuffix(".weight"))])
        if name.endswith(("q_proj.weight", "k_proj.weight")):
            weight = weight.reshape(-1, config.head_dim // 2, 2, config.hidden_size).transpose(1, 2)
        parameter.data = weight.reshape(parameter.shape)
    folder = tmp_path_factory.mktemp("generated")
    with ks.trace(folder, model):
        model.generate(torch.tensor([tiny.tokens(PROMPT)]), max_new_tokens=NEW_TOKENS, do_sample=False)
    return folder


@pytest.fixture
def diff(kernelscope):
    return lambda *arguments: json.loads(kernelscope("diff", *arguments, "--json").stdout)


def assert_passes(report, logits):
    assert (report["verdict"], report["first_fault"]) == ("ok", None)
    assert [tensor["name"].partition("#")[0] for tensor in report["tensors"]].count(logits) == NEW_TOKENS


def test_one_batch_against_other_batch_sizes(diff, complete, whole, token_by_token, wrong_token_by_token):
    pieces = complete("-ub", "5")
    for sides in [(whole, token_by_token), (token_by_token, whole), (pieces, token_by_token), (whole, pieces)]:
        report = diff(*sides)
        assert_passes(report, "result_output")
        assert report["partly_compared"] == []
    assert diff(whole, wrong_token_by_token)["first_fault"]["name"] == "ffn_up-1"


def test_against_transformers_with_decode_steps(diff, generated, whole, token_by_token, wrong_token_by_token):
    for run in (whole, token_by_token):
        report = diff(generated, run)
        assert_passes(report, "result_output")
        # The last layer keeps only the prompt's last token.
        assert "model.layers.1.mlp.up_proj" in report["partly_compared"]
    assert_passes(diff(whole, generated), "lm_head")
    fault = diff(generated, wrong_token_by_token)["first_fault"]
    assert (fault["name"], fault["reference_name"]) == ("ffn_up-1", "model.layers.1.mlp.up_proj")


@pytest.mark.parametrize("options", [(), TOKEN_BY_TOKEN])
def test_another_prompt_is_the_fault(diff, complete, tiny, whole, options):
    fault = diff(whole, complete(*options, prompt=PROMPT.replace("upon", "open")))["first_fault"]
    expected, actual = tiny.tokens("uo")[1:]
    assert fault["measured"] == [
        f"the two sides were fed different tokens: at position 6 the reference has {expected} and the run {actual}"
    ]
