"""Replay of a trace."""

import pytest

ks = pytest.importorskip("kernelscope", reason="build with -DKERNELSCOPE_PYTHON=ON")
torch = pytest.importorskip("torch")

from torch import nn  # noqa: E402

from .models import HEADS, WIDTH, Decoder, names, narrowed, scale, tokens  # noqa: E402


@pytest.fixture
def reference():
    return Decoder().eval()


def traced(path, run, *args, **options):
    with ks.trace(path, run, **options), torch.no_grad():
        run(*args)
    return path


def engine(path, model, given, wrong_layers=()):
    """Another engine: its own names and layouts, Q, K and V as one product, and logits for the last token only."""
    linear = nn.functional.linear
    with ks.trace(path), torch.no_grad():
        x = model.embed.weight[given[0]]
        ks.record("embd", x)
        for number, layer in enumerate(model.layers):
            parts = (layer.attention.q, layer.attention.k, layer.attention.v)
            qkv = linear(
                layer.norm1(x), torch.cat([each.weight for each in parts]), torch.cat([each.bias for each in parts])
            )
            ks.record(f"qkv-{number}", qkv)
            q, k, v = qkv.view(len(x), 3, HEADS, -1).permute(1, 2, 0, 3)
            mixed = nn.functional.scaled_dot_product_attention(q, k, v, is_causal=True, scale=layer.attention.scale)
            ks.record(f"heads-{number}", mixed)
            x = x + layer.attention.o(mixed.transpose(0, 1).reshape(-1, WIDTH))
            change = layer.mlp(layer.norm2(x)) * (1.03 if number in wrong_layers else 1)
            ks.record(f"ffn_out-{number}", change)
            x = x + change
            ks.record(f"l_out-{number}", x)
        ks.record("result", model.head(x[-1]))
    return path


def test_another_engine(reference, tmp_path):
    run = narrowed(reference)
    report = ks.replay(reference, engine(tmp_path / "right", run, tokens()), (tokens(),))
    assert (report.verdict, report.checked_share, report.partly_compared) == ("ok", 1, ("result",))
    report = ks.replay(reference, engine(tmp_path / "wrong", run, tokens(), (0, 2)), (tokens(),))
    assert names(report) == ["ffn_out-0", "ffn_out-2"]
    assert report.tensors[report.faults[1].position].reference_name == "layers.2.mlp.down"


def test_a_trace_gives_the_names_of_the_live_run(reference, tmp_path):
    run = narrowed(reference)
    scale(run.layers[2].attention.v, 0.99)
    run.layers[0].attention.scale *= 1.1
    report = ks.replay(reference, traced(tmp_path, run, tokens(), inputs=True), (tokens(),))
    assert names(report) == names(ks.replay(reference, run, (tokens(),)))
    assert names(report) == ["layers.0.attention.o:input", "layers.2.attention.v"]


def test_a_live_run_with_other_names(reference):
    run = nn.Sequential(narrowed(reference))
    scale(run[0].layers[1].mlp.down, 1.02)
    assert names(ks.replay(reference, run, (tokens(),))) == ["0.layers.1.mlp.down"]


def test_a_trace_of_a_part_is_undecided(reference, tmp_path):
    report = ks.replay(reference, traced(tmp_path, narrowed(reference), tokens(), modules="layers.0"), (tokens(),))
    assert report.verdict == "undecided"
    assert report.checked_share == pytest.approx(1 / 3, abs=0.05)


def test_other_inputs_are_refused(reference, tmp_path):
    other = tokens()
    other[0, -1] += 1
    with pytest.raises(ks.Error, match="had other inputs"):
        ks.replay(reference, traced(tmp_path / "tokens", narrowed(reference), tokens()), (other,))
    mlp, x = reference.layers[0].mlp, torch.randn(8, WIDTH)
    with pytest.raises(ks.Error, match="had other inputs"):
        ks.replay(mlp, traced(tmp_path / "floats", mlp, x, inputs=True), (1.02 * x,))
    # This trace does not hold its inputs.
    report = ks.replay(reference, engine(tmp_path / "engine", reference, tokens()), (other,))
    assert names(report) == ["embd"]
    assert "inputs" in str(report)


def test_no_counterparts(reference, tmp_path):
    with ks.trace(tmp_path):
        ks.record("first", torch.randn(5, 7))
        ks.record("second", torch.randn(3))
    with pytest.raises(ks.Error, match="nothing was compared"):
        ks.replay(reference, tmp_path, (tokens(),))


def test_dropout_in_a_trace_is_named(tmp_path):
    reference, x = nn.Sequential(nn.Linear(WIDTH, WIDTH), nn.Dropout(0.1)), torch.randn(16, WIDTH)
    traced(tmp_path, reference.train(), x)
    report = ks.replay(reference.eval(), tmp_path, (x,))
    assert names(report) == ["1"]
    assert "Dropout seems to be on" in str(report)
