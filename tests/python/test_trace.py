import collections
import copy
import dataclasses
import inspect
import io

import numpy as np
import pytest

ks = pytest.importorskip("kernelscope", reason="build with -DKERNELSCOPE_PYTHON=ON")
torch = pytest.importorskip("torch")
nn = torch.nn
load_file = pytest.importorskip("safetensors.torch").load_file


def assert_holds(path, expected):
    """The trace has these names in this order, and the stock library finds these values in its files."""
    assert list(ks.load(path)) == list(expected)
    stored = {name: x for file in path.glob("rank0/*.safetensors") for name, x in load_file(file).items()}
    torch.testing.assert_close(stored, {name: x.detach().cpu() for name, x in expected.items()})


def has_hooks(model):
    hooked = (module._forward_hooks or module._forward_pre_hooks for module in model.modules())
    return any(hooked) or any(parameter._backward_hooks for parameter in model.parameters())


class Twice(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear, self.relu = nn.Linear(8, 8), nn.ReLU(inplace=True)

    def forward(self, x, scale=None):
        return self.linear(self.relu(self.linear(x))).mul_(2)


def test_outputs_survive_in_place_operations_and_second_calls(tmp_path, device):
    model, x = Twice().to(device), torch.randn(2, 3, 8, device=device)
    with ks.trace(tmp_path, model):
        model(x)
    first = model.linear(x)
    second = model.linear(first.relu())
    assert_holds(tmp_path, {"linear": first, "relu": first.relu(), "linear#2": second, "output": second * 2})
    assert not has_hooks(model)
    assert ks.load(tmp_path).attributes_of("output")["source"].startswith(__file__)


Named = collections.namedtuple("Named", "values indices")


@dataclasses.dataclass
class Fields:
    hidden: torch.Tensor
    note: str


def test_containers(tmp_path):
    a, b, c, d, e = torch.randn(5, 2)
    model = nn.ModuleDict({"part": nn.Identity()})
    with ks.trace(tmp_path, model):
        model.part((a, None, [b, {"key": c}], Named(d, None), Fields(e, "text"), 7))
    assert_holds(tmp_path, {"part": a, "part:2:0": b, "part:2:1:key": c, "part:3:values": d, "part:4:hidden": e})


class Summing(nn.Module):
    def forward(self, pair, rest):
        return pair[0] + pair[1]


def test_each_item_of_the_models_arguments_is_kept(tmp_path):
    model, (a, b, c) = Summing(), torch.randn(3, 2)
    with ks.trace(tmp_path, model, inputs=True):
        model((a, b), c)
    assert_holds(tmp_path, {"input:0": a, "input:1": b, "input:1#2": c, "output": a + b})


def test_a_config_of_keys_and_an_argument_that_holds_itself_do_no_harm(tmp_path):
    class Config(dict):
        __getattr__ = dict.__getitem__

    model, (a, b), context = Summing(), torch.randn(2, 2), {}
    model.config, context["root"] = Config(width=2), context
    with ks.trace(tmp_path, model):
        model((a, b), context)
    assert_holds(tmp_path, {"output": a + b})


def test_inputs_are_taken_before_the_module_changes_them(tmp_path):
    model, x, scale = Twice(), torch.randn(3, 8), torch.ones(1)
    with ks.trace(tmp_path, model, inputs=True, modules="-linear"):
        y = model(x, scale=scale)
    first = model.linear(x)
    assert_holds(tmp_path, {"input": x, "input:scale": scale, "relu:input": first, "relu": first.relu(), "output": y})


@pytest.mark.parametrize("shape", [(3, 8), (2, 3, 8)], ids=["plain", "view"])
def test_gradients(tmp_path, shape, device):
    model = nn.Sequential(nn.Linear(8, 8), nn.ReLU(inplace=True), nn.Linear(8, 4, bias=False)).to(device)
    x = torch.randn(shape, device=device)
    with ks.trace(tmp_path, model, gradients=True, modules="0,1,2"):
        model(x).square().sum().backward()
        unfinished = model(x).sum()
    with ks.trace(tmp_path / "later"):
        ks.record("x", x)
        unfinished.backward()
    assert list(ks.load(tmp_path / "later")) == ["x"]
    assert not has_hooks(model)

    steps = [model[0](x)]
    steps.append(steps[0].relu())
    steps.append(model[2](steps[1]))
    wanted = dict(zip("012", steps, strict=True)) | dict(model.named_parameters())
    gradients = torch.autograd.grad(steps[2].square().sum(), list(wanted.values()))
    trace = ks.load(tmp_path)
    for name, gradient in zip(wanted, gradients, strict=True):
        np.testing.assert_allclose(trace[f"{name}:grad"], gradient.cpu(), rtol=1e-4, atol=1e-6)
    assert [name for name in trace if name[1:] == ":grad"] == ["2:grad", "1:grad", "0:grad"]


def test_filters(tmp_path):
    model = nn.Sequential(Twice(), Twice())
    with ks.trace(tmp_path, model, modules=lambda name, module: isinstance(module, nn.ReLU)):
        model(torch.ones(8))
    with pytest.raises(ks.Error, match=r"'layers.\*' chooses none .* 0, 0.linear"):
        ks.trace(tmp_path, model, modules="layers.*", overwrite=True).__enter__()
    assert list(ks.load(tmp_path)) == ["0.relu", "1.relu"]


@pytest.mark.filterwarnings("ignore:.*cut short. RuntimeError ended it")
def test_an_exception_removes_the_hooks_and_keeps_what_was_recorded(tmp_path):
    model = nn.Sequential(nn.Linear(8, 8), nn.Linear(3, 3))
    with pytest.raises(RuntimeError, match="shapes"), ks.trace(tmp_path, model, inputs=True, gradients=True):
        model(torch.ones(8))
    assert not has_hooks(model)
    assert list(ks.load(tmp_path)) == ["input", "0:input", "0", "1:input"]
    with pytest.raises(ks.Error, match="overwrite"), ks.trace(tmp_path, model):
        pass
    assert not has_hooks(model)
    with ks.trace(tmp_path, overwrite=True):
        ks.record("only", np.ones(2))
    assert list(ks.load(tmp_path)) == ["only"]


def test_a_rank_can_be_given(tmp_path):
    for rank in (1, 0):
        with ks.trace(tmp_path, rank=rank, world_size=2):
            ks.record("x", rank)
    assert dict(ks.load(tmp_path)) == {"rank0/x": 0, "rank1/x": 1}


def test_a_trace_of_nothing_says_so(tmp_path):
    with pytest.warns(RuntimeWarning, match="(?i)nothing|no tensor") as caught, ks.trace(tmp_path, Twice()):
        pass
    assert caught[0].filename == __file__


def test_what_cannot_be_traced_is_refused(tmp_path):
    with pytest.raises(TypeError, match="torch.nn.Module"), ks.trace(tmp_path, len):
        pass
    with pytest.raises(ValueError, match="need a model"), ks.trace(tmp_path, gradients=True):
        pass
    model = nn.Identity()
    with pytest.raises(ks.Error, match='cannot record "output".*meta'), ks.trace(tmp_path, model):
        ks.record("x", 1)
        model(torch.empty(2, device="meta"))


def test_record(tmp_path, device):
    x = torch.randn(4, 6, device=device)
    ks.record("outside", x)
    with ks.trace(tmp_path):
        ks.trace_step()
        line = inspect.currentframe().f_lineno + 1
        ks.record("q", x.T, axes=["seq", "dim"], valid_rows=3, precision=torch.bfloat16)
        ks.trace_step()
        ks.record("k", x, valid_rows=torch.tensor(2, device=device))
    assert_holds(tmp_path, {"q": x.T, "k": x})
    q, k = (ks.load(tmp_path).attributes_of(name) for name in "qk")
    assert (q["source"], q["valid_rows"], q["precision"], q["step"]) == (f"{__file__}:{line}", "3", "bfloat16", "0")
    assert "seq" in q["axes"]
    assert (k["step"], k["valid_rows"]) == ("1", "2")


def test_autocast_and_tf32_are_no_faults(tmp_path, device):
    model = nn.Sequential(nn.Conv1d(64, 64, 3), nn.GroupNorm(4, 64), nn.Linear(126, 64), nn.Softmax(-1))
    x = torch.randn(8, 64, 128)
    with ks.trace(tmp_path / "reference", model):
        model(x)
    for autocast in (False, True):
        with ks.trace(tmp_path / "run", model.to(device), overwrite=True), torch.autocast(device, enabled=autocast):
            model(x.to(device))
        report = ks.diff(tmp_path / "reference", tmp_path / "run")
        assert report.ok, report


class Marked(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = Twice(), Twice()

    def forward(self, x):
        x = self.first(x)
        ks.record("middle", x + 1, axes=["row", "dim"], valid_rows=2)
        return self.second(x)


@pytest.mark.parametrize("how", ["whole", "function", "regions"])
def test_compiled_models_give_the_eager_trace(tmp_path, how, device, monkeypatch):
    """Inductor needs half a minute to start, so one case uses it, and the others are only functionalised."""
    options = {"fullgraph": True, "backend": "inductor" if (how, device) == ("regions", "cuda") else "aot_eager"}
    if options["backend"] == "inductor":  # Spares its trial builds for each of the CPU's instruction sets.
        monkeypatch.setattr(pytest.importorskip("torch._inductor.config").cpp, "vec_isa_ok", False)
    model, x = Marked().to(device).requires_grad_(False), torch.randn(3, 8, device=device)
    with ks.trace(tmp_path / "eager", model):
        model(x)
    call = model = copy.deepcopy(model)
    if how == "whole":
        call = model = torch.compile(model, **options)
    elif how == "function":
        call = torch.compile(lambda x: model(x), **options)
    else:
        model.first.compile(**options), model.second.compile(**options)
    call(x)
    with ks.trace(tmp_path / "compiled", model):
        call(x)
    with ks.trace(tmp_path / "after"):
        call(x)
    assert list(ks.load(tmp_path / "compiled")) == list(ks.load(tmp_path / "eager"))
    assert ks.diff(tmp_path / "eager", tmp_path / "compiled", strict=True)
    assert list(ks.load(tmp_path / "after")) == ["middle"]


def test_more_compiled_layers_than_the_compilers_limit(tmp_path):
    model = nn.Sequential(*(torch.compile(nn.Sequential(nn.Tanh()), backend="eager", fullgraph=True) for _ in "abc"))
    with torch._dynamo.config.patch(recompile_limit=2), ks.trace(tmp_path, model):
        model(torch.ones(2))
    assert list(ks.load(tmp_path)) == ["0.0", "0", "1.0", "1", "2.0", "2", "output"]


def test_gradients_through_compiled_code_are_refused(tmp_path):
    model = torch.compile(Twice(), backend="eager")
    with pytest.raises(ks.Error, match="torch.compile"), ks.trace(tmp_path, model, gradients=True):
        ks.record("x", 1)
        model(torch.ones(8))


@pytest.mark.parametrize("compiled", [False, True])
def test_record_names_its_inputs_and_weights(tmp_path, compiled):
    torch = pytest.importorskip("torch")

    def step(x):
        ks.record("x", x)
        ks.record("x", x + 1, inputs="x")
        ks.record("y", 2 * x + 1, op="add", inputs=["x", ("x", 1)], weights=["w=Q4_K"])

    with ks.trace(tmp_path / "run"):
        (torch.compile(step, backend="aot_eager", fullgraph=True) if compiled else step)(torch.ones(4))
    attributes = ks.load(tmp_path / "run").attributes_of("y")
    assert (attributes["op"], attributes["inputs"], attributes["weights"]) == ("add", '["x#2", "x"]', '["w=Q4_K"]')


def onnx_operators(model, x):
    onnx, file = pytest.importorskip("onnx"), io.BytesIO()
    torch.onnx.export(model, (x,), file, dynamo=False)
    return [node.op_type for node in onnx.load_from_string(file.getvalue()).graph.node]


GRAPHS = {
    "fx": lambda model, x: [node.target for node in torch.fx.symbolic_trace(model).graph.nodes],
    "export": lambda model, x: [node.target for node in torch.export.export(model, (x,)).graph.nodes],
    "strict export": lambda model, x: [
        node.target for node in torch.export.export(model, (x,), strict=True).graph.nodes if node.op == "call_function"
    ],
    "onnx": onnx_operators,
}


class Unmarked(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear, self.marks = nn.Linear(8, 8), False

    def forward(self, x):
        x = self.linear(x)
        if self.marks:
            ks.trace_step()
            ks.record("hidden", x)
        return x.relu()


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "error::RuntimeWarning")
@pytest.mark.parametrize("graph_of", GRAPHS.values(), ids=GRAPHS)
def test_captured_graphs_have_no_trace_points(tmp_path, graph_of):
    model, x = Unmarked(), torch.randn(3, 8)
    plain = graph_of(model, x)
    model.marks = True
    assert graph_of(model, x) == plain
    with ks.trace(tmp_path, model):
        with pytest.warns(RuntimeWarning, match="has no trace points"):
            assert graph_of(model, x) == plain
        y = torch.compile(model, backend="eager")(x)
    assert_holds(tmp_path, {"linear": model.linear(x), "hidden": model.linear(x), "output": y})
