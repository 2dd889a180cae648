"""Architectures of transformers, made invariant by wide arithmetic, and then with one product that is not."""

import random

import kernelscope as ks
import pytest

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")
TorchDispatchMode = pytest.importorskip("torch.utils._python_dispatch").TorchDispatchMode
aten = torch.ops.aten

ROWS, TOKENS, WORDS = 3, 5, 64
SMALL = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2, "vocab_size": WORDS, "pad_token_id": 0}
DECODER = SMALL | {"intermediate_size": 48, "num_key_value_heads": 1}
SETTINGS = {
    "llama": DECODER,
    "mixtral": DECODER | {"num_local_experts": 4},
    "gpt2": SMALL,
    "bert": SMALL | {"intermediate_size": 48},
}


class Wide(TorchDispatchMode):
    """Works out products in f64, where the order of a sum is far too small a matter to reach bf16. The product with
    `weight` is off by a few roundings in a batch."""

    def __init__(self, weight=None):
        super().__init__()
        self.weight = weight

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        if function not in (aten.mm.default, aten.addmm.default, aten.bmm.default):
            return function(*args, **(kwargs or {}))
        result = function(*(each.double() for each in args), **(kwargs or {}))
        if self.weight is not None and args[-1].data_ptr() == self.weight.data_ptr() and len(result) > TOKENS:
            result *= 1.02
        return result.to(args[0].dtype)


def built(name):
    config = transformers.AutoConfig.for_model(name, **SETTINGS[name])
    options = {"attn_implementation": "eager", "experts_implementation": "eager", "dtype": torch.bfloat16}
    return transformers.AutoModel.from_config(config, **options).eval()


def padded_batch():
    mask = torch.arange(TOKENS) < torch.tensor([[TOKENS], [2], [4]])
    return {"input_ids": torch.randint(1, WORDS, (ROWS, TOKENS)) * mask, "attention_mask": mask.long()}


@pytest.mark.parametrize("name", SETTINGS)
@torch.no_grad()
def test_a_clean_model_passes_and_a_planted_product_is_named(name):
    model, batch = built(name), padded_batch()
    products = [
        (path, module)
        for path, module in model.named_modules()
        if type(module).__name__ in ("Linear", "Conv1D") and "pooler" not in path
    ]
    with Wide():
        for compared in (
            ks.testing.check_repeatable(model, kwargs=batch),
            ks.testing.check_batch_invariant(model, kwargs=batch, batch_sizes=[ROWS]),
        ):
            assert "output.last_hidden_state" in compared.outputs
            assert compared.operations > len(products)
    path, module = random.Random(name).choice(products)
    with Wide(module.weight), pytest.raises(AssertionError) as caught:
        ks.testing.check_batch_invariant(model, kwargs=batch)
    assert f"mm.default in {path} ({type(module).__name__}) gives other bits for equal inputs" in str(caught.value)
    assert "likewise" not in str(caught.value)
    assert "with these results made equal, the outputs are equal" in str(caught.value)
