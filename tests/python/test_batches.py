"""Small models of transformers with random weights, each run in two ways that give its real tokens the same values."""

import copy
import itertools

import pytest

ks = pytest.importorskip("kernelscope", reason="build with -DKERNELSCOPE_PYTHON=ON")
torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")

TOKENS = {"vocab_size": 300, "pad_token_id": 0, "eos_token_id": None}
DECODER = TOKENS | {"hidden_size": 64, "intermediate_size": 96, "num_hidden_layers": 2, "num_attention_heads": 4}
IDS = torch.randint(3, 300, (3, 9), generator=torch.Generator().manual_seed(0))
LEFT_PADDED = (torch.arange(9) >= torch.tensor([[0], [3], [7]])).long()
NEW_TOKENS = 3


def llama(dtype=torch.float32):
    return transformers.LlamaForCausalLM(transformers.LlamaConfig(**DECODER, num_key_value_heads=2)).to(dtype).eval()


def eager(model):
    other = copy.deepcopy(model)
    other.set_attn_implementation("eager")
    assert model.config._attn_implementation == "sdpa"
    return other


def with_fault(model, name):
    other = copy.deepcopy(model)
    other.get_submodule(name).weight.data *= 1.2
    return other


def generating(mask, **options):
    ids = IDS[: len(mask)] * mask
    return lambda model: model.generate(ids, attention_mask=mask, max_new_tokens=NEW_TOKENS, do_sample=False, **options)


@pytest.fixture
def record(tmp_path):
    numbers = itertools.count()

    def run(model, call, **options):
        folder = tmp_path / str(next(numbers))
        with torch.no_grad(), ks.trace(folder, model, **options):
            call(model)
        return folder

    return run


def assert_passes(report, last, steps):
    assert report.verdict == "ok", str(report)
    assert [pair.name.partition("#")[0] for pair in report.tensors].count(last) == steps


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_generate_with_and_without_a_cache(record, dtype):
    model, mask = llama(dtype), LEFT_PADDED[:1]
    cached, uncached = (record(model, generating(mask, use_cache=cache)) for cache in (True, False))
    for sides in [(cached, uncached), (uncached, cached)]:
        report = ks.diff(*sides, strict=True)
        assert_passes(report, "lm_head", NEW_TOKENS)
        assert report.ok

    def spoil_decode_steps(module, args, output):
        return 1.2 * output if output.shape[1] == 1 else output

    model.model.layers[1].mlp.up_proj.register_forward_hook(spoil_decode_steps)
    assert ks.diff(uncached, record(model, generating(mask))).first_fault.name == "model.layers.1.mlp.up_proj#2"


@pytest.mark.parametrize(("dtype", "ops"), [(torch.float32, True), (torch.bfloat16, False)])
def test_a_left_padded_batch_in_sdpa_against_eager(record, dtype, ops):
    model, name, call = llama(dtype), "model.layers.1.self_attn.v_proj", generating(LEFT_PADDED)
    reference = record(eager(model), call, ops=ops)
    assert_passes(ks.diff(reference, record(model, call, ops=ops)), "lm_head", NEW_TOKENS)
    assert ks.diff(reference, record(with_fault(model, name), call, ops=ops)).first_fault.name == name


def test_attention_to_padding_is_a_fault(record):
    def forget_mask(module, args, kwargs):
        return args, kwargs | {"attention_mask": None}

    model = llama()
    one_by_one = record(
        model, lambda model: [model(ids[mask > 0][None]) for ids, mask in zip(IDS, LEFT_PADDED, strict=True)]
    )
    call = generating(LEFT_PADDED)
    assert_passes(ks.diff(one_by_one, record(model, call)), "lm_head", 1)
    model.model.layers[1].self_attn.register_forward_pre_hook(forget_mask, with_kwargs=True)
    assert ks.diff(one_by_one, record(model, call)).first_fault.name == "model.layers.1.self_attn.o_proj"


def test_logits_of_padding_are_not_taken_for_the_last_real_token(record):
    model, mask = llama(), LEFT_PADDED.flip(1)
    reference = record(model, lambda model: model(IDS, attention_mask=mask))
    run = record(model, lambda model: model(IDS, attention_mask=mask, logits_to_keep=1))
    report = ks.diff(reference, run)
    assert_passes(report, "lm_head", 1)
    assert [pair.shape for pair in report.tensors if pair.name == "lm_head"] == [(1, 300)]


def test_experts_that_get_padding_sorted_among_the_tokens(record):
    config = transformers.MixtralConfig(**DECODER, num_key_value_heads=2, num_local_experts=4, initializer_range=0.1)
    model, call = transformers.MixtralForCausalLM(config).eval(), generating(LEFT_PADDED)
    assert_passes(ks.diff(record(eager(model), call), record(model, call)), "lm_head", NEW_TOKENS)


def test_a_result_for_each_sequence_is_compared_in_spite_of_padding(record):
    def call(model):
        model(IDS, attention_mask=LEFT_PADDED.flip(1))

    model = transformers.BertModel(transformers.BertConfig(**DECODER)).eval()
    run = record(with_fault(model, "pooler.dense"), call)
    assert ks.diff(record(eager(model), call), run).first_fault.name == "pooler.dense"


def test_an_encoder_and_a_decoder_that_starts_with_token_0(record):
    halves = {"layers": 1, "attention_heads": 4, "ffn_dim": 96}
    sizes = {f"{half}_{key}": value for half in ("encoder", "decoder") for key, value in halves.items()}
    config = transformers.BartConfig(**TOKENS, **sizes, d_model=64, decoder_start_token_id=0, forced_eos_token_id=None)
    model = transformers.BartForConditionalGeneration(config).eval()
    cached, uncached = (record(model, generating(LEFT_PADDED[:1], use_cache=cache)) for cache in (True, False))
    assert_passes(ks.diff(cached, uncached), "lm_head", NEW_TOKENS)
