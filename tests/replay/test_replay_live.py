"""Replay of a live module. Each fault is planted, so its place is known."""

import copy
import threading
import weakref

import pytest

ks = pytest.importorskip("kernelscope", reason="build with -DKERNELSCOPE_PYTHON=ON")
torch = pytest.importorskip("torch")

from torch import nn  # noqa: E402

from .models import WIDTH, Decoder, Experts, in_fp8, in_int8, names, narrowed, quantise, rewrite, scale, tokens  # noqa: E402


@pytest.fixture
def reference():
    return Decoder().eval()


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
def test_a_right_run_with_other_kernels_passes(reference, dtype, device):
    run = narrowed(reference.to(device), dtype)
    for layer in run.layers:
        layer.attention.fused = False
    report = ks.replay(reference, run, (tokens().to(device),))
    assert report.verdict == "ok", report
    assert report.checked_share == 1
    assert "checked 100%" in str(report)


def test_every_fault_is_found_with_its_pattern_and_nothing_else(reference, device):
    run = narrowed(reference.to(device))
    scale(run.layers[0].norm1, 1.01)
    rewrite(run.layers[1].mlp.up, lambda y: y.roll(1, -1))
    scale(run.head, 1.01)
    report = ks.replay(reference, run, (tokens().to(device),))
    found = [(fault.name, fault.pattern) for fault in report.faults]
    assert found == [("layers.0.norm1", "scaled"), ("layers.1.mlp.up", "shifted"), ("head", "scaled")]
    assert report.faults[2].evidence["factor"] == pytest.approx(1.01, abs=0.002)


def test_code_between_modules_is_named_once(reference):
    run = narrowed(reference)
    run.layers[0].attention.scale *= 1.1
    run.layers[2].residual = 1.03
    report = ks.replay(reference, run, (tokens(),))
    assert names(report) == ["layers.0.attention.o:input", "layers.2.norm2:input"]
    assert [report.tensors[fault.position].op for fault in report.faults] == ["code in Attention", "code in Block"]


@pytest.mark.parametrize("factor", [1, 1.02])
def test_a_fused_kernel_is_one_step(reference, factor):
    run = narrowed(reference)
    mlp, linear = run.layers[1].mlp, nn.functional.linear
    mlp.forward = lambda x: factor * linear(nn.functional.silu(linear(x, *mlp.up.parameters())), *mlp.down.parameters())
    report = ks.replay(reference, run, (tokens(),))
    assert names(report) == ([] if factor == 1 else ["layers.1.mlp"])
    assert report.only_in_reference == ("layers.1.mlp.up", "layers.1.mlp.act", "layers.1.mlp.down")
    assert report.checked_share == 1


def test_long_tensors_in_pieces_have_the_same_noise(reference, monkeypatch):
    def limits():
        report = ks.replay(reference, narrowed(reference), (tokens(),))
        assert report.verdict == "ok", report
        return [pair.limit for pair in report.tensors]

    whole = limits()
    monkeypatch.setattr("kernelscope._replay_attention.MOST_SCORES", 500)
    monkeypatch.setattr("kernelscope._replay_noise.MOST_SIGNS", 1000)
    assert limits() == pytest.approx(whole, rel=0.3)


def test_a_bias_that_cancels_its_product():
    reference = nn.Linear(WIDTH, WIDTH)
    x = 1 + torch.randn(32, WIDTH) / 50
    reference.weight.data[5], reference.bias.data[5] = 0.25, -WIDTH / 4
    run = narrowed(reference)
    run.forward = lambda x: x @ run.weight.T + run.bias
    assert ks.replay(reference, run, (x,)).verdict == "ok"


def test_a_nan_is_named_where_it_begins(reference, device):
    run = narrowed(reference.to(device))
    rewrite(run.layers[0].mlp.act, lambda y: y.index_fill(1, torch.tensor([3], device=device), torch.nan))
    report = ks.replay(reference, run, (tokens().to(device),))
    assert [(fault.name, fault.pattern) for fault in report.faults] == [("layers.0.mlp.act", "nonfinite")]


def test_autocast_and_a_reference_of_16_bits(reference):
    with torch.autocast("cpu", torch.bfloat16):
        assert ks.replay(reference, copy.deepcopy(reference), (tokens(),)).verdict == "ok"
    narrow, run = narrowed(reference), narrowed(reference)
    scale(run.layers[1].norm2, 1.01)
    assert names(ks.replay(narrow, run, (tokens(),))) == ["layers.1.norm2"]
    assert {each.dtype for each in narrow.parameters()} == {torch.bfloat16}


def test_quantised_layers_are_declared_or_undecided(reference, device):
    run, given = quantise(narrowed(reference.to(device)), in_fp8, inputs=True), (tokens().to(device),)
    undeclared = ks.replay(reference, run, given)
    assert (undeclared.verdict, undeclared.to_settle) == ("undecided", "declare the precision")
    assert not ks.replay(reference, run, given, require_decided=True).ok
    assert ks.replay(reference, run, given, precision={"layers.*": "fp8"}).verdict == "ok"

    run.layers[1].attention.scale *= 1.1
    run.layers[2].mlp.act = nn.GELU()
    expected = ["layers.1.attention.o:input", "layers.2.mlp.act"]
    assert names(ks.replay(reference, run, given, precision="fp8")) == expected
    assert names(ks.replay(reference, run, given)) == expected


def test_weights_in_codes_are_recognised(reference):
    class Int8Linear(nn.Module):
        def __init__(self, linear):
            super().__init__()
            self.register_buffer("step", linear.weight.detach().float().abs().amax(-1, keepdim=True) / 127)
            self.register_buffer("codes", (linear.weight / self.step).round().to(torch.int8))
            self.bias = linear.bias

        def forward(self, x):
            return nn.functional.linear(x, (self.codes * self.step).to(x.dtype), self.bias)

    run = narrowed(reference, torch.float16)
    run.head = Int8Linear(run.head)
    report = ks.replay(reference, run, (tokens(),))
    assert (report.verdict, report.tensors[-1].precision) == ("ok", "int8")


def test_a_layer_gets_no_allowance_for_inputs_that_its_peers_do_not_quantise():
    reference = Decoder(layers=5)
    for layer in reference.layers:
        layer.norm2.weight.data[7] = 40
        layer.mlp.up.weight.data[:, 7] /= 40
    run = quantise(narrowed(reference), in_int8, inputs=False)
    assert ks.replay(reference, run, (tokens(),), precision="int8").verdict == "ok"
    rewrite(run.layers[1].mlp.up, lambda y: y + 0.1 * y.std() * torch.sin(1000 * y))
    assert names(ks.replay(reference, run, (tokens(),), precision="int8")) == ["layers.1.mlp.up"]


@pytest.mark.parametrize("shows_choices", [True, False])
def test_near_ties_pass_and_a_fault_beside_them_does_not(shows_choices, device):
    reference, x = nn.Sequential(Experts(shows_choices)).to(device), torch.randn(256, WIDTH).to(device)
    run = narrowed(reference)
    assert (reference(x) - run(x.bfloat16())).norm(dim=-1).max() > 1, "no choice has changed"
    report = ks.replay(reference, run, (x,))
    assert report.verdict == "ok", report
    assert [note.kind for note in report.notes] == ["near_tie"]
    assert bool(report.partly_compared) != shows_choices
    scale(run[0], 1.02)
    assert names(ks.replay(reference, run, (x,))) == ["0"]


def test_one_wrong_choice_that_is_no_near_tie_is_a_fault():
    reference, x = Experts(shows_choices=True), torch.randn(256, WIDTH)
    run, worst = narrowed(reference), (x[9] @ reference.router.weight.T).argmin()
    rewrite(run.router, lambda chosen: chosen.index_put((torch.tensor(9), torch.tensor(0)), worst))
    assert names(ks.replay(reference, run, (x,))) == ["router"]


@pytest.mark.parametrize(
    "pick", [lambda scores: scores.argmax(-1, keepdim=True), lambda scores: scores.softmax(-1).multinomial(1)]
)
def test_generated_tokens_follow_the_run(pick):
    class Generator(nn.Module):
        def __init__(self):
            super().__init__()
            self.decoder = Decoder(layers=1)
            self.decoder.head.weight.data /= 100
            self.decoder.head.bias.data.fill_(1)

        def forward(self, sequence):
            for _ in range(3):
                sequence = torch.cat([sequence, pick(self.decoder(sequence)[:, -1].float())], 1)
            return sequence

    reference = Generator()
    run = narrowed(reference)
    assert not torch.equal(reference(tokens()), run(tokens()))
    report = ks.replay(reference, run, (tokens(),))
    assert not report.faults, report
    scale(run.decoder.layers[0].norm1, 1.02)
    assert names(ks.replay(reference, run, (tokens(),))) == [f"decoder.layers.0.norm1{n}" for n in ("", "#2", "#3")]


def test_gradients(reference, device):
    class WrongBackward(torch.autograd.Function):
        forward = staticmethod(lambda context, y: y.clone())
        backward = staticmethod(lambda context, gradient: 1.02 * gradient)

    run, given = narrowed(reference.to(device)), (tokens().to(device),)
    report = ks.replay(reference, run, given, gradients=True)
    assert report.verdict == "ok", report
    assert {f"{name}:grad" for name, _ in run.named_parameters()} <= {pair.name for pair in report.tensors}
    rewrite(run.layers[1].mlp.act, WrongBackward.apply)
    run.head.weight.register_hook(lambda gradient: gradient.roll(1, 0))
    assert ks.replay(reference, run, given).verdict == "ok"
    assert names(ks.replay(reference, run, given, gradients=True)) == [
        "layers.1.mlp.act:input:grad",
        "head.weight:grad",
    ]
    assert all(each.grad is None for model in (reference, run) for each in model.parameters())


def test_only_a_few_tensors_of_the_run_are_alive():
    reference = nn.Sequential(*(nn.Tanh() for _ in range(30)))
    run, seen, most = copy.deepcopy(reference), [], []
    for model in (reference, run):
        for module in model:
            module.register_forward_hook(lambda _, __, y: seen.append(weakref.ref(y.untyped_storage())))
            module.register_forward_hook(lambda *_: most.append(sum(each() is not None for each in seen)))
    assert len(ks.replay(reference, run, (torch.randn(8, WIDTH),)).tensors) == 30
    assert max(most) <= 6


def test_nothing_is_left_changed():
    class Counting(nn.Module):
        def forward(self, x):
            self.calls = getattr(self, "calls", 0) + 1
            torch.rand(1)
            return x.mul_(2)

    reference = nn.Sequential(Counting(), nn.Linear(WIDTH, WIDTH), nn.BatchNorm1d(WIDTH)).train().requires_grad_(False)
    run, x = narrowed(reference), torch.randn(32, WIDTH)

    def state():
        tensors = [x, torch.get_rng_state(), *reference.state_dict().values(), *run.state_dict().values()]
        modules = [
            {key: repr(value) for key, value in vars(each).items()} for model in (reference, run) for each in model
        ]
        return [each.tolist() for each in tensors], modules, threading.active_count()

    before = state()
    assert ks.replay(reference, run, (x,), gradients=True).ok
    assert state() == before
    for model in (reference, run):
        failing = copy.deepcopy(model).append(nn.Linear(1, 1))
        other = copy.deepcopy(run if model is reference else reference).append(nn.Identity())
        with pytest.raises(RuntimeError, match="shapes cannot be multiplied|same dtype"):
            ks.replay(*((failing, other) if model is reference else (other, failing)), (x,))
        assert not any(each._forward_hooks or each._forward_pre_hooks for each in (*failing, *other))
    assert threading.active_count() == before[2]


@pytest.mark.parametrize("side", ["reference", "run"])
@pytest.mark.parametrize("is_module", [True, False])
def test_dropout_left_on_is_refused(side, is_module):
    class Functional(nn.Module):
        def forward(self, x):
            return nn.functional.dropout(x, 0.1, self.training)

    models = {
        name: nn.Sequential(nn.Tanh(), nn.Dropout(0.1) if is_module else Functional()).eval()
        for name in ("reference", "run")
    }
    models[side].train()
    with pytest.raises(ks.Error, match=f"(dropout.*{side}|{side}.*dropout).*eval"):
        ks.replay(models["reference"], models["run"], (torch.randn(8, WIDTH),))


def test_a_reference_that_does_not_match(reference):
    report = ks.replay(reference, narrowed(Decoder()), (tokens(),))
    assert not report.ok
    assert "another model" in str(report)


def test_bad_arguments(reference):
    with pytest.raises(TypeError, match=r"args=\(tokens,\)"):
        ks.replay(reference, reference, tokens())
    with pytest.raises(TypeError, match="run is a function"):
        ks.replay(reference, lambda x: x, (tokens(),))
    with pytest.raises(ks.Error, match='"fp9" is not a format'):
        ks.replay(reference, reference, (tokens(),), precision="fp9")
    assert "nothing has that name" in str(ks.replay(reference, reference, (tokens(),), precision={"lost": "fp8"}))


@pytest.mark.gpu
@pytest.mark.parametrize("device", ["cuda"], indirect=True)
def test_a_reference_on_the_cpu_follows_a_run_on_the_gpu(reference, device):
    run = narrowed(reference).to(device)
    scale(run.layers[1].attention.k, 1.01)
    with torch.cuda.stream(torch.cuda.Stream()):
        assert names(ks.replay(reference, run, (tokens(),))) == ["layers.1.attention.k"]


@pytest.mark.gpu
@pytest.mark.parametrize("device", ["cuda"], indirect=True)
@pytest.mark.parametrize("shape", [(1, 1), (7, 129), (40_000, 16), (3, 600_000), (5, 3, 1000)])
def test_the_gpu_measures_what_the_cpu_does(shape, device):
    from kernelscope import _core
    from kernelscope._borrow import borrow

    expected = torch.randn(shape[::-1]).permute(*reversed(range(len(shape))))
    tensors = [expected, (1.01 * expected).half(), expected.bfloat16(), expected + 1e-4]
    tensors[3][..., 1:2] = torch.nan
    results = []
    for place in ("cpu", device):
        checker, views = _core.StepChecker(), [borrow(each.to(place)) for each in tensors]
        own, theirs, *noise = (each.view for each in views)
        checker.check(_core.About("x", ""), own, theirs, noise, [], "f16", "", False, False, "", [], [], 0)
        (pair,) = checker.report(None, "a", "b", [], 1.0, False)["tensors"]
        results.append([pair["error"], pair["expected"], pair["limit"]])
    assert results[1] == pytest.approx(results[0], rel=1e-9)
