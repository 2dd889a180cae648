"""Properties of the verdict on one step, over seeded tensors."""

import math

import pytest

ks = pytest.importorskip("kernelscope", reason="build with -DKERNELSCOPE_PYTHON=ON")
np = pytest.importorskip("numpy")

from kernelscope import _core  # noqa: E402
from kernelscope._borrow import borrow  # noqa: E402

NOISE = 0.003


def report(expected, actual, samples, layers=1, may_be_quantised=False):
    checker, (own, theirs, *noise) = _core.StepChecker(), [borrow(each) for each in (expected, actual, *samples)]
    for layer in range(layers):
        about, views = _core.About(f"layers.{layer}", ""), [each.view for each in noise]
        checker.check(about, own.view, theirs.view, views, [], "f32", "", may_be_quantised, True, "", [], [], 0)
    return checker.report(None, "reference", "run", [], 1.0, False)


def step(seed, noise=NOISE):
    rng = np.random.default_rng(seed)
    expected = rng.normal(size=(rng.integers(8, 40), rng.integers(32, 100)))
    actual, *samples = (expected + noise * rng.normal(size=expected.shape) for _ in range(3))
    return expected, actual, samples


@pytest.mark.parametrize("seed", range(5))
def test_a_larger_error_never_passes_where_a_smaller_one_fails(seed):
    expected, actual, samples = step(seed)
    verdicts = [
        report(expected, expected + (actual - expected) * times, samples)["verdict"] for times in (0, 1, 1.5, 3, 30)
    ]
    assert verdicts == ["ok", "ok", "ok", "fault", "fault"]


@pytest.mark.parametrize("seed", range(5))
def test_scale_and_the_order_of_rows_change_nothing(seed):
    expected, actual, samples = step(seed)
    order = np.random.default_rng(seed).permutation(len(expected))
    own, theirs, *moved = (each[order] * 2.0**-20 for each in (expected, actual, *samples))
    (first,), (second,) = report(expected, actual, samples)["tensors"], report(own, theirs, moved)["tensors"]
    assert [second[key] for key in ("error", "limit")] == pytest.approx([first[key] for key in ("error", "limit")])


@pytest.mark.parametrize("noise", [NOISE, 0.1, 2])
@pytest.mark.parametrize("wrong", [np.zeros_like, lambda x: x * math.nan, lambda x: x[::-1].copy()])
def test_no_noise_makes_gross_error_pass(noise, wrong):
    expected, _, samples = step(0, noise)
    try:
        verdict = report(expected, wrong(expected), samples, layers=4, may_be_quantised=True)["verdict"]
    except ks.Error as error:
        verdict = str(error)
    assert verdict == "fault" or (noise > 1 and "nothing was compared" in verdict)


def test_a_gain_stands_out_of_noise_that_hides_its_size():
    expected, actual, samples = step(0)
    assert report(expected, actual * (1 + NOISE), samples)["verdict"] == "fault"


def test_a_head_whose_noise_is_one_number_a_row_is_not_blamed_for_a_lucky_draw():
    torch = pytest.importorskip("torch")

    class Head(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.weight = torch.nn.Parameter((torch.randn(64) + 0.02 * torch.randn(256, 64)).bfloat16().float())

        def forward(self, x):
            return torch.nn.functional.linear(x.tanh(), self.weight)

    torch.manual_seed(0)
    reference, run = Head(), Head().bfloat16()
    run.load_state_dict(reference.state_dict())
    # What all outputs share is left out of the inputs, so that only rounding brings it in.
    hidden, shared = (
        0.2 * torch.randn(60, 2, 64),
        torch.nn.functional.normalize(reference.weight.detach().mean(0), dim=0),
    )
    hidden -= (hidden @ shared)[..., None] * shared
    assert [ks.replay(reference, run, args=(each.atanh(),)).verdict for each in hidden] == ["ok"] * len(hidden)
