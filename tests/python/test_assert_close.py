import dataclasses
import math
import random

import ml_dtypes
import numpy as np
import pytest

ks = pytest.importorskip("kernelscope", reason="build with -DKERNELSCOPE_PYTHON=ON")
torch = pytest.importorskip("torch")
assert_close = ks.testing.assert_close

FLOATS = [torch.float16, torch.bfloat16, torch.float32, torch.float64]
OTHERS = [torch.int8, torch.uint8, torch.int32, torch.int64, torch.bool, torch.complex64]
SPECIALS = [0.0, -0.0, math.inf, -math.inf, math.nan, 65504.0, -65504.0, 6e-8, 1e-40, 3e38, -3e38, 2.0**24]


def verdict(function, *arguments, **options):
    try:
        function(*arguments, **options)
    except AssertionError:
        return False
    return True


def assert_same_verdict(actual, expected, **options):
    theirs = verdict(torch.testing.assert_close, actual, expected, **options)
    assert verdict(assert_close, actual, expected, **options) == theirs, (actual, expected, options)
    return theirs


def tolerances(rng):
    return {name: 0 if rng.random() < 0.25 else 10 ** rng.uniform(-8, 0.5) for name in ("rtol", "atol")}


def near_the_limit(rng, count, rtol, atol, dtype):
    """Pairs whose error is the allowed one, give or take a few roundings."""
    expected = torch.randn(count, dtype=torch.float64) * 10 ** rng.uniform(-8, 5)
    wobble = 1 + torch.randn(count, dtype=torch.float64) * torch.finfo(dtype).eps * 2
    expected = expected.to(dtype).double()
    return expected + torch.randn(count).sign() * (atol + rtol * expected.abs()) * wobble, expected


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_each_element_gets_pytorchs_verdict(dtype, device):
    """What PyTorch accepts passes, and the count of mismatches shows that all the rest fails."""
    rng = random.Random(1)
    failures = 0
    for _ in range(50):
        limits = tolerances(rng)
        actual, expected = (x.to(dtype).to(device) for x in near_the_limit(rng, 2000, **limits, dtype=dtype))
        close = torch.isclose(actual, expected, **limits)
        assert_close(actual[close], expected[close], **limits)
        if not close.all() and limits["rtol"] < 0.9:
            failures += 1
            with pytest.raises(AssertionError, match=f"mismatches in {int((~close).sum())} of 2000 "):
                assert_close(actual, expected, **limits)
    assert failures > 25


def test_verdicts_equal_pytorchs_for_any_dtypes(device):
    rng = random.Random(2)
    passes = 0
    for _ in range(1500):
        limits = tolerances(rng)
        if rng.random() < 0.04:
            limits[rng.choice(["rtol", "atol"])] = rng.choice([math.inf, 1e5, 1e39])
        types = [rng.choice(FLOATS + FLOATS + OTHERS)] * 2
        if rng.random() < 0.3:
            types[1] = rng.choice(FLOATS + OTHERS)
        finite = {name: min(value, 1e5) for name, value in limits.items()}
        pair = near_the_limit(rng, rng.choice([1, 1, 2]), **finite, dtype=rng.choice(FLOATS))
        for side in pair:
            if rng.random() < 0.3:
                pair[0][0] = pair[1][0] = rng.choice(SPECIALS)
            elif rng.random() < 0.1:
                side[0] = rng.choice(SPECIALS)
        actual, expected = (x.to(dtype).to(device) for x, dtype in zip(pair, types, strict=True))
        options = {"equal_nan": rng.random() < 0.5, "check_dtype": rng.random() < 0.3, **limits}
        try:
            passes += assert_same_verdict(actual, expected, **options)
        except RuntimeError as error:  # PyTorch has no verdict if a tolerance overflows the dtype.
            assert "unexpected exception" in str(error)
            continue
        if device == "cpu" and torch.bfloat16 not in types and rng.random() < 0.5:
            assert_same_verdict(actual.numpy(), expected.numpy(), **options)
    assert 400 < passes < 1100


@dataclasses.dataclass
class Output:
    logits: torch.Tensor


def cases():
    x = torch.arange(6.0).reshape(2, 3)
    big = torch.tensor([2**24 + 1])
    yield from [(x, x.t().contiguous().t()), (x, x.t()), (x, x.double()), (x[:0], x[:0]), (x[:0], x[:, :0])]
    top = torch.full((999,), 6e4).half()
    yield from [(top, -top), (top, top)]
    yield from [(x.half().numpy(), x.numpy()), (x.numpy(), np.asfortranarray(x.numpy()))]
    yield from [(big, big - 1), (big, (big - 1).float()), (x.to_sparse(), x), (x.to_sparse(), (x + 1).to_sparse())]
    yield from [(x.to_sparse(), x.to_sparse()), (x.to("meta"), x.to("meta")), (x.to("meta"), x)]
    yield from [(x.reshape([1] * 8 + [6]), x.reshape([1] * 8 + [6]) + shift) for shift in (0, 1)]
    yield from [([x, x], (x, x)), ([x], [x, x]), ({"a": x}, {"a": x + 1}), ({"a": x}, {"b": x}), ([], []), (None, None)]
    yield from [(None, x), (1, 1), (1, 1.0), (1.0, 1.4), (1.0, 1.6), (True, False), (1j, 1.3j), (math.nan, math.nan)]
    yield from [(np.float32(1), 1.0), (math.inf, math.inf), (1.0, math.inf), (torch.nn.Parameter(x), x)]


@pytest.mark.parametrize(("rtol", "atol"), [(0, 0), (0, 0.5), (3, 0)])
@pytest.mark.parametrize("flip", ["", "check_dtype", "check_device", "check_layout", "check_stride", "equal_nan"])
def test_containers_and_attributes_get_pytorchs_verdict(rtol, atol, flip):
    options = {flip: flip in ("check_stride", "equal_nan")} if flip else {}
    for actual, expected in cases():
        assert_same_verdict(actual, expected, rtol=rtol, atol=atol, **options)


def test_numpy_strides_count_elements():
    x = np.ones((2, 3), np.float32)
    assert assert_same_verdict(x.astype(np.float16), x, rtol=0, atol=0, check_dtype=False, check_stride=True)


def test_fp8_is_exact_as_in_pytorch_and_takes_tolerances_too():
    x, y = (torch.tensor(values).to(torch.float8_e4m3fn) for values in ([1.0, 2.0], [1.0, 2.25]))
    assert assert_same_verdict(x, x, rtol=0, atol=0)
    assert not assert_same_verdict(x, y, rtol=0, atol=0)
    assert_close(x, y, rtol=0, atol=0.25)


def test_the_default_verdict_follows_the_scale(device):
    expected = torch.randn(64, 64, device=device) * 1e-7
    assert_close(expected.bfloat16(), expected, check_dtype=False)
    assert verdict(torch.testing.assert_close, expected * 0, expected)
    assert not verdict(assert_close, expected * 0, expected)
    a, b = torch.randn(2, 64, 512, device=device) * 100
    reordered = a.flip(1) @ b.flip(1).T
    assert not verdict(torch.testing.assert_close, reordered, a @ b.T)
    assert_close(reordered, a @ b.T)


def test_libraries_can_be_mixed(device):
    x = torch.randn(8, 8).bfloat16()
    same = x.float().numpy().astype(ml_dtypes.bfloat16)
    assert_close(x.to(device), same)
    assert_close(x.to(device), same, rtol=0, atol=0)
    assert not verdict(assert_close, x.to(device), -same)


def test_a_failure_gives_the_pattern_and_the_place(device):
    expected = torch.randn(45, 64, device=device)
    actual = expected.clone()
    actual[32:] = 0
    with pytest.raises(AssertionError, match=r"(?s)unwritten.*32\.\.44.*in item \['out'\]\[1\]\.logits"):
        assert_close({"out": [None, Output(actual)]}, {"out": [None, Output(expected)]})
    with pytest.raises(AssertionError, match="scaled"):
        assert_close(expected * 8, expected, rtol=1e-3, atol=1e-3)
    with pytest.raises(AssertionError, match="^mine$"):
        assert_close(actual, expected, msg="mine")
    with pytest.raises(AssertionError, match="^layer 3: FAILED"):
        assert_close(actual, expected, msg=lambda text: f"layer 3: {text}")


def test_the_default_verdict_does_not_pass_on_nothing():
    for nothing in (torch.ones(0, 3), [], None):
        with pytest.raises(AssertionError, match="no elements"):
            assert_close(nothing, nothing)
    assert_close([torch.ones(0), torch.ones(1)], [torch.ones(0), torch.ones(1)])


def test_bad_arguments():
    x = torch.ones(2)
    with pytest.raises(ValueError, match="atol is missing"):
        assert_close(x, x, rtol=0.1)
    with pytest.raises(ValueError, match="0 or more"):
        assert_close(x, x, rtol=-1, atol=0)
    with pytest.raises(TypeError, match="cannot compare str with Tensor"):
        assert_close("x", x)
    with pytest.raises(TypeError, match="allow_subclasses"):
        assert_close(torch.nn.Parameter(x), x, allow_subclasses=False)
