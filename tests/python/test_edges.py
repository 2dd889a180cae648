"""What ks.trace says of each tensor: its operation, inputs, weights, mask and positions."""

import copy
import ctypes
import json
import pickle

import numpy as np
import pytest

ks = pytest.importorskip("kernelscope", reason="build with -DKERNELSCOPE_PYTHON=ON")
torch = pytest.importorskip("torch")
nn = torch.nn


def listed(path, key):
    trace = ks.load(path)
    return {name: json.loads(trace.attributes_of(name).get(key, "null")) for name in trace}


class Between(nn.Module):
    """Runs `code` on the outputs of a, b and c, and gives the result to `last`."""

    def __init__(self, code):
        super().__init__()
        self.a, self.b, self.c, self.last = (nn.Linear(4, 4, bias=False) for _ in range(4))
        self.scale = nn.Parameter(torch.ones(4, dtype=torch.bfloat16))
        self.register_buffer("cache", torch.zeros(8, 4, dtype=torch.float16))
        self.register_buffer("order", torch.arange(4))
        self.code = code

    def forward(self, x):
        return self.last(self.code(self, self.a(x), self.b(x), self.c(x)))


def through_a_view(_, a, b, c):
    a[:1].add_(b[:1])
    return a


def into_fresh_memory(_, a, b, c):
    out = torch.empty_like(c)
    out[:1], out[1:] = a[:1], b[1:]
    return out


def by_address(_, a, b, c):
    ctypes.memmove(a.data_ptr(), b.data_ptr(), 4)
    return a


@torch.library.custom_op("test_edges::double_into", mutates_args=["out"])
def double_into(out: torch.Tensor, x: torch.Tensor) -> None:
    out.copy_(2 * x)


def by_a_custom_operator(_, a, b, c):
    out = torch.empty_like(a)
    torch.ops.test_edges.double_into(out, b)
    return out


@pytest.mark.parametrize("mode", [torch.enable_grad, torch.inference_mode])
@pytest.mark.parametrize(
    ("code", "inputs"),
    [
        (lambda _, a, b, c: a + c.T.sin().T, ["a", "c"]),
        (lambda _, a, b, c: torch.cat([b, c]).chunk(2)[0].type_as(a) + torch.zeros_like(a), ["b", "c"]),
        (lambda _, a, b, c: a.copy_(c), ["c"]),
        (lambda _, a, b, c: torch.add(a.detach(), b.detach(), out=c.detach()), ["a", "b"]),
        (through_a_view, ["a", "b"]),
        (into_fresh_memory, ["a", "b"]),
        (by_a_custom_operator, ["b"]),
        (by_address, None),
        (lambda _, a, b, c: a + torch.from_numpy(b.detach().numpy() * 2), None),
    ],
)
def test_inputs_pass_through_the_code_between_modules(tmp_path, code, inputs, mode):
    model = Between(code)
    with ks.trace(tmp_path, model), mode():
        model(torch.randn(3, 4))
    assert listed(tmp_path, "inputs")["last"] == inputs


def with_a_cache(model, a, b, c):
    model.cache[model.step * 3 :][:3] = a.detach()
    model.step += 1
    return b * model.cache.float().sum(0)[model.order] * model.scale


def test_weights_caches_operations_and_steps(tmp_path):
    model = Between(with_a_cache)
    model.step = 0
    with ks.trace(tmp_path, model):
        model(torch.randn(3, 4)), model(torch.randn(3, 4))
    assert listed(tmp_path, "inputs")["last#2"] == ["a", "a#2", "b#2"]
    assert listed(tmp_path, "weights")["last#2"] == ["cache=f16", "last.weight=f32", "scale=bf16"]
    trace = ks.load(tmp_path)
    assert [trace.attributes_of(name)["op"] for name in ("a", "output")] == ["Linear", "Between"]
    assert list(listed(tmp_path, "step").values()) == [0] * 5 + [1] * 5


def test_a_program_may_mark_its_own_steps(tmp_path):
    model = nn.Identity()
    with ks.trace(tmp_path, model):
        for _ in range(2):
            ks.trace_step()
            model(torch.ones(1)), model(torch.ones(1))
    assert list(listed(tmp_path, "step").values()) == [0, 0, 1, 1]


@pytest.mark.parametrize("by", ["modules", "environment"])
def test_edges_pass_through_what_is_not_chosen(tmp_path, by, monkeypatch):
    model = nn.Sequential(*(nn.Linear(4, 4, bias=False) for _ in range(3)))
    monkeypatch.setenv("KERNELSCOPE_NAMES", "0,2" if by == "environment" else "")
    with ks.trace(tmp_path, model, modules="0,2" if by == "modules" else ""):
        model(torch.ones(4))
    assert listed(tmp_path, "inputs") == {"0": None, "2": ["0"]}
    assert listed(tmp_path, "weights")["2"] == ["1.weight=f32", "2.weight=f32"]


def with_a_trace_point(_, a, b, c):
    total = a + b
    ks.record("sum", total)
    return total * c


def test_a_trace_point_inside_a_model_gets_edges(tmp_path):
    model = Between(with_a_trace_point)
    with ks.trace(tmp_path, model):
        model(torch.ones(4))
    inputs = listed(tmp_path, "inputs")
    assert (inputs["sum"], inputs["last"]) == (["a", "b"], ["c", "sum"])


def test_a_long_cache_names_its_first_and_latest_steps(tmp_path):
    def growing(model, a, b, c):
        model.past = model.past + a
        return model.past

    model = Between(growing)
    model.past = 0
    with ks.trace(tmp_path, model, modules="a,last"), torch.no_grad():
        for _ in range(300):
            model(torch.ones(4))
    inputs = listed(tmp_path, "inputs")["last#300"]
    assert inputs[0] == "a" and inputs[-16:] == [f"a#{n}" for n in range(285, 301)] and len(inputs) < 256


@pytest.mark.parametrize("modules", ["", "first"])
def test_fused_attention_stays_fused(tmp_path, modules, monkeypatch):
    class Attends(nn.Module):
        def __init__(self):
            super().__init__()
            self.first, self.attention = nn.Linear(8, 8), nn.MultiheadAttention(8, 2, batch_first=True)

        def forward(self, x):
            x = self.first(x)
            return self.attention(x, x, x)[0] + 1

    model, x = Attends().eval(), torch.randn(2, 5, 8)
    monkeypatch.setattr(nn.functional, "multi_head_attention_forward", None)
    with torch.no_grad():
        plain = model(x)
        with ks.trace(tmp_path, model, modules=modules):
            assert torch.equal(model(x), plain)
    assert listed(tmp_path, "inputs").get("output") == (None if modules else ["attention"])
    assert listed(tmp_path, "inputs").get("attention") == (None if modules else ["first"])


@pytest.mark.parametrize("failure", [ValueError, KeyboardInterrupt])
def test_watching_ends_with_a_failed_call(tmp_path, failure):
    def fail(*_):
        raise failure

    model = Between(fail)
    with ks.trace(tmp_path, model):
        with pytest.raises(failure):
            model(torch.ones(4))
        model.code = lambda _, a, b, c: b
        model(torch.ones(4))
        assert not torch.overrides.has_torch_function((torch.ones(1),))
    assert listed(tmp_path, "inputs")["last"] == ["b#2"] and listed(tmp_path, "step")["last"] == 1


def test_a_traced_model_can_be_copied_and_pickled(tmp_path):
    model = nn.Sequential(nn.Tanh())
    with ks.trace(tmp_path, model):
        copies = [copy.deepcopy(model), pickle.loads(pickle.dumps(model))]
        model(torch.ones(1))
    assert all(each(torch.zeros(1)) == 0 for each in copies)


@pytest.mark.parametrize("breaks", [False, True])
def test_compiled_code_inside_a_model_is_compiled_and_has_no_edges(tmp_path, breaks):
    graphs = []

    def backend(graph, examples):
        graphs.append(graph)
        return torch._dynamo.lookup_backend("aot_eager")(graph, examples)

    @torch.compile(backend=backend, fullgraph=not breaks)
    def product(_, a, b, c):
        a = a.sin()
        if breaks:
            torch._dynamo.graph_break()
        return a * b

    model = Between(product)
    with ks.trace(tmp_path, model), torch.no_grad():
        model(torch.ones(4))
    inputs = listed(tmp_path, "inputs")
    assert len(graphs) == 1 + breaks and inputs["last"] in (None, ["a", "b"]) and inputs["output"] == ["last"]


def test_a_compiled_model_with_a_graph_break_leaves_nothing_behind(tmp_path):
    def breaking(_, a, b, c):
        torch._dynamo.graph_break()
        return a + b

    model = Between(breaking)
    with ks.trace(tmp_path, model), torch.no_grad():
        torch.compile(model, backend="eager")(torch.ones(4))
        assert not torch.overrides.has_torch_function((torch.ones(1),))
    assert listed(tmp_path, "step") == dict.fromkeys(["a", "b", "c", "last", "output"], 0)


def llama(**options):
    transformers = pytest.importorskip("transformers")
    sizes = {"hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 2, "num_attention_heads": 4}
    torch.manual_seed(0)
    config = transformers.LlamaConfig(vocab_size=64, pad_token_id=0, initializer_range=0.2, **sizes, **options)
    return transformers.LlamaForCausalLM(config).eval()


IDS = torch.tensor([[5, 6, 7, 8, 9], [0, 0, 3, 4, 5]])
MASK = IDS.ne(0).long()


def named_by(trace, name, key):
    return trace[trace.attributes_of(name)[key]].tolist()


def test_attention_has_the_keys_and_values_of_the_cache_as_inputs(tmp_path):
    model, cache = llama(), pytest.importorskip("transformers").DynamicCache()
    with torch.no_grad():
        plain = model(IDS).logits
        with ks.trace(tmp_path, model):
            first = model(IDS, None, None, cache)
            model(IDS[:, :1], None, None, cache)
    assert torch.equal(first.logits, plain)
    inputs = listed(tmp_path, "inputs")["model.layers.1.self_attn.o_proj#2"]
    projections = [name.removeprefix("model.layers.1.self_attn.") for name in inputs if "rotary" not in name]
    assert projections == ["k_proj", "v_proj", "q_proj#2", "k_proj#2", "v_proj#2"]
    trace = ks.load(tmp_path)
    assert named_by(trace, "lm_head", "positions") == [[0, 1, 2, 3, 4]] * 2
    assert named_by(trace, "input:input_ids#2", "positions") == [[5], [5]]
    assert trace.attributes_of("tokens:positions#2")["positions"] == "tokens:positions#2"


@pytest.mark.parametrize("use_cache", [True, False])
def test_the_mask_and_the_positions_of_generate(tmp_path, use_cache):
    model = llama()
    with ks.trace(tmp_path, model):
        model.generate(IDS, attention_mask=MASK, max_new_tokens=2, do_sample=False, use_cache=use_cache)
    trace = ks.load(tmp_path)
    positions = np.array(named_by(trace, "model.norm#2", "positions"))
    assert positions.shape == trace["model.norm#2"].shape[:2] == (2, 1 if use_cache else 6)
    assert positions[:, -1].tolist() == [5, 3]
    assert named_by(trace, "model.norm#2", "mask") == [[1] * 6, [0, 0, 1, 1, 1, 1]]
    assert [named_by(trace, name, "positions") for name in ("lm_head", "lm_head#2")] == [[[4], [2]], [[5], [3]]]
    assert trace.attributes_of("lm_head#2")["step"] == "1"


def test_padding_is_recorded_even_if_the_model_is_not_chosen(tmp_path):
    model = llama()
    for name, mask in (("full", torch.ones_like(MASK)), ("padded", MASK)):
        with ks.trace(tmp_path / name, model, modules="model.norm"):
            model(IDS, mask)
    assert list(ks.load(tmp_path / "full")) == ["model.norm"]
    trace = ks.load(tmp_path / "padded")
    assert named_by(trace, "model.norm", "mask") == MASK.tolist()
    assert named_by(trace, "model.norm", "positions") == [[0, 1, 2, 3, 4], [0, 0, 0, 1, 2]]


def test_positions_are_not_guessed_for_a_model_that_may_count_in_secret(tmp_path):
    class Own(nn.Module):
        def forward(self, input_ids, input_pos=None):
            return input_ids[..., None] * 1.0

    model = Own()
    with ks.trace(tmp_path, model):
        model(IDS), model(IDS, torch.arange(5, 10))
    trace = ks.load(tmp_path)
    assert "positions" not in trace.attributes_of("output")
    assert named_by(trace, "output#2", "positions") == [5, 6, 7, 8, 9]


def test_segments_and_a_routers_choices_have_positions(tmp_path):
    class Router(nn.Module):
        def forward(self, input_ids, position_ids, token_type_ids):
            return (input_ids.reshape(-1, 1) * torch.arange(8.0)).topk(2).indices

    model = Router()
    with ks.trace(tmp_path, model):
        model(IDS[:, :1], IDS[:, 4:], IDS[:, :1] * 0)
    for name in ("input:token_type_ids", "output"):
        assert named_by(ks.load(tmp_path), name, "positions") == [[9], [5]]


def test_an_encoder_and_a_decoder_have_tokens_of_their_own(tmp_path):
    transformers = pytest.importorskip("transformers")
    sizes = {"d_model": 16, "d_kv": 8, "d_ff": 24, "num_layers": 1, "num_heads": 2}
    config = transformers.T5Config(vocab_size=64, decoder_start_token_id=0, **sizes)
    model = transformers.T5ForConditionalGeneration(config).eval()
    with ks.trace(tmp_path, model):
        model.generate(IDS, attention_mask=MASK, max_new_tokens=2, min_new_tokens=2, do_sample=False)
    trace, cross = ks.load(tmp_path), "decoder.block.0.layer.1.EncDecAttention"
    assert named_by(trace, f"{cross}.k", "mask") == named_by(trace, "encoder.final_layer_norm", "mask") == MASK.tolist()
    assert named_by(trace, f"{cross}.q#2", "positions") == [[1], [1]]
    assert "mask" not in trace.attributes_of(f"{cross}.q#2")
    assert [trace.attributes_of(name)["step"] for name in ("encoder.final_layer_norm", "lm_head#2")] == ["0", "2"]


def test_a_compiled_model_has_the_same_tokens(tmp_path):
    model = llama()
    for name, call in (("eager", model), ("compiled", torch.compile(model, backend="eager", fullgraph=True))):
        with ks.trace(tmp_path / name, model, modules="-model.layers.*"), torch.no_grad():
            call(IDS, attention_mask=MASK, use_cache=False)
    eager, compiled = ks.load(tmp_path / "eager"), ks.load(tmp_path / "compiled")
    assert list(eager) == list(compiled)
    for key in ("positions", "mask"):
        assert named_by(compiled, "lm_head", key) == named_by(eager, "lm_head", key)


def test_operators_have_the_same_names_in_any_dtype_and_mode(tmp_path):
    model = llama()
    with ks.trace(tmp_path / "reference", model, ops=True):
        model(IDS)
    with ks.trace(tmp_path / "run", model.bfloat16(), ops=True), torch.inference_mode():
        model(IDS)
    names = list(ks.load(tmp_path / "run"))
    assert names == list(ks.load(tmp_path / "reference"))
    rotation = "model.layers.1.self_attn:apply_rotary_pos_emb:"
    operators = [name.removeprefix(rotation) for name in names if name.startswith(rotation)]
    assert operators == ["mul", "neg", "cat", "mul_2", "add", "mul_3", "neg_2", "cat_2", "mul_4", "add_2"]
    assert listed(tmp_path / "run", "inputs")[rotation + "add"] == [rotation + "mul", rotation + "mul_2"]
    assert [name for name in names if name.startswith("model.norm:")] == [
        f"model.norm:{op}" for op in ("pow", "mul", "mul_2")
    ]
    report = ks.diff(tmp_path / "reference", tmp_path / "run")
    assert report.ok, report


def test_a_rotary_bug_is_named_at_the_rotation(tmp_path, monkeypatch):
    def swapped_halves(q, k, cos, sin):
        def turned(x):
            return torch.cat((x[..., 4:], -x[..., :4]), dim=-1)

        cos, sin = cos.unsqueeze(1), sin.unsqueeze(1)
        return q * cos + turned(q) * sin, k * cos + turned(k) * sin

    model = llama()
    with ks.trace(tmp_path / "reference", model, ops=True):
        model(IDS)
    monkeypatch.setattr("transformers.models.llama.modeling_llama.apply_rotary_pos_emb", swapped_halves)
    with ks.trace(tmp_path / "run", model, ops=True):
        model(IDS)
    fault = ks.diff(tmp_path / "reference", tmp_path / "run").first_fault
    assert fault.name.startswith("model.layers.0.self_attn:apply_rotary_pos_emb:")
    assert ks.load(tmp_path / "run").attributes_of(fault.name)["source"].startswith(__file__)
