"""`check_kernel` and `assert_close`'s baseline, on the CPU and on a GPU. bench/kernels has many more kernels."""

import re

import pytest

ks = pytest.importorskip("kernelscope", reason="build with -DKERNELSCOPE_PYTHON=ON")
torch = pytest.importorskip("torch")
F = torch.nn.functional
check_kernel = ks.testing.check_kernel

SIZES = {"m": 4, "n": 64}


@pytest.fixture
def rows(device):
    return lambda m, n: (torch.randn(m, n, device=device).bfloat16(),)


def softmax(x):
    return x.softmax(-1)


def failure_of(*arguments, **options):
    with pytest.raises(AssertionError) as failure:
        check_kernel(*arguments, **options)
    return str(failure.value)


def outcomes(result, kind):
    return {case.outcome for case in result.cases if case.kind == kind}


def test_a_pass_says_what_was_tried_and_leaves_the_generator_alone(rows, device):
    state = torch.get_rng_state()
    result = check_kernel(softmax, softmax, rows, SIZES)
    assert torch.equal(state, torch.get_rng_state())
    for kind in ("sizes", "values", "special_values", "layouts", "repeat", "batch"):
        assert "passed" in outcomes(result, kind), kind
    assert outcomes(result, "stream") == outcomes(result, "graph") == {"passed" if device == "cuda" else "skipped"}
    assert str(result).startswith("OK: ")


def test_a_failure_is_shrunk_and_its_last_line_reproduces_it(rows):
    def loses_the_tail(x):
        return x[:, : max(x.shape[1] // 8 * 8, 7)].float().sum(-1).to(x.dtype)

    def row_sums(x):
        return x.sum(-1)

    line = failure_of(loses_the_tail, row_sums, rows, SIZES).splitlines()[-1]
    assert line.endswith("only='m=1 n=9')")
    with pytest.raises(AssertionError, match="m=1 n=9"):
        eval(line, {"ks": ks, "loses_the_tail": loses_the_tail, "row_sums": row_sums, "inputs": rows})


def ignores_strides(x):
    return x.as_strided(x.shape, (x.shape[1], 1)).softmax(-1)


def swallows_nan(x):
    return x.nan_to_num(0, -torch.inf, -torch.inf).softmax(-1)


def shares_its_maximum(x):
    powers = (x.float() - x.nan_to_num().max().float()).exp() if x.numel() else x
    return (powers / powers.sum(-1, keepdim=True)).to(x.dtype)


@pytest.mark.parametrize(
    ("kernel", "named", "skipped"),
    [
        (ignores_strides, "gaps between rows", ["layouts"]),
        (swallows_nan, "swallows the NaN", ["special_values", "nan_row"]),
        (shares_its_maximum, "times larger", ["values", "batch"]),
    ],
)
def test_a_fault_is_named_and_its_check_can_be_switched_off(rows, kernel, named, skipped):
    assert named in failure_of(kernel, softmax, rows, SIZES)
    check_kernel(kernel, softmax, rows, SIZES, skip=skipped)


def test_the_memory_that_a_kernel_allocates_is_poisoned_and_guarded(rows):
    def leaves_a_row(x):
        out = torch.empty_like(x)
        out[1:] = 0
        return out

    def overruns(x):
        out = x.new_zeros(x.shape)
        out.as_strided((out.numel() + 1,), (1,)).zero_()
        return out

    assert "unwritten" in failure_of(leaves_a_row, torch.zeros_like, rows, SIZES)
    assert "past the end" in failure_of(overruns, torch.zeros_like, rows, SIZES)


def test_a_changed_input_fails_unless_it_is_listed(rows):
    assert "It changed argument 0" in failure_of(torch.tanh_, torch.tanh, rows, SIZES)
    check_kernel(torch.tanh_, torch.tanh_, rows, SIZES, writes=0)


def test_state_that_outlives_a_call_fails(rows):
    cache = {}

    def remembers_by_address(x):
        return cache.setdefault(x.data_ptr(), (x, -x))[1]

    assert "called again" in failure_of(remembers_by_address, torch.neg, rows, SIZES)


def test_a_refusal_is_recorded_and_a_kernel_that_refuses_all_fails(rows):
    def needs_even(x):
        assert x.shape[1] % 2 == 0, "odd width"
        return -x

    result = check_kernel(needs_even, torch.neg, rows, SIZES)
    refused = [case for case in result.cases if case.outcome == "unsupported" and case.kind == "sizes"]
    assert refused
    assert all("odd width" in case.reason and int(re.search(r"n=(\d+)", case.name)[1]) % 2 for case in refused)
    assert "No case could be checked" in failure_of(needs_even, torch.neg, rows, {"m": 4, "n": (3,)})


@pytest.mark.parametrize("is_right", [True, False])
def test_a_backward_pass_of_the_kernels_own_is_checked(rows, is_right):
    class Silu(torch.autograd.Function):
        @staticmethod
        def forward(context, x):
            context.save_for_backward(x)
            return F.silu(x)

        @staticmethod
        def backward(context, gradient):
            x = context.saved_tensors[0].float()
            return (gradient * x.sigmoid() * (1 + is_right * x * (1 - x.sigmoid()))).to(gradient.dtype)

    if is_right:
        assert outcomes(check_kernel(Silu.apply, F.silu, rows, SIZES), "gradients") == {"passed"}
    else:
        assert "The gradient of argument 0 is wrong" in failure_of(Silu.apply, F.silu, rows, SIZES)


def test_rows_must_keep_their_bits_in_any_batch_only_on_request(device):
    def row_sums(x):
        return sum((x if len(x) > 2 else x.flip(-1)).unbind(-1), x.new_zeros(len(x)))

    arguments = (row_sums, lambda x: x.sum(-1), lambda m: (torch.randn(m, 64, device=device),), {"m": 8})
    check_kernel(*arguments)
    assert "other bits" in failure_of(*arguments, batch="m")


def test_a_rounding_on_purpose_needs_saying(device):
    def inputs(m, n):
        return torch.randn(m, n, device=device), torch.randn(n, 16, device=device)

    def in_bf16(a, b):
        return a.bfloat16().float() @ b.bfloat16().float()

    assert "say so with `precision`" in failure_of(in_bf16, torch.matmul, inputs, SIZES)
    check_kernel(in_bf16, torch.matmul, inputs, SIZES, precision="bf16")


def test_an_operation_without_sums_is_held_to_a_few_steps_of_f32(device):
    def inputs(m, n):
        return torch.randn(m, n, device=device)

    def softplus_up_to(threshold):
        return lambda x: F.softplus(x, threshold=threshold)

    # Past 8, the line is off by 4e-5 of its value at most.
    check_kernel(softplus_up_to(20), softplus_up_to(100), inputs, SIZES)
    assert "8 times larger" in failure_of(softplus_up_to(8), softplus_up_to(100), inputs, {"m": 8, "n": 256})


def test_scores_that_are_all_far_below_zero_are_tried(rows):
    def weights(q, k, least=-torch.inf):
        scores = q.double() @ k.double().T
        powers = (scores - scores.amax(-1, keepdim=True).clamp(min=least)).exp()
        return (powers / powers.sum(-1, keepdim=True)).to(q.dtype)

    failure = failure_of(
        lambda q, k: weights(q, k, 0), weights, lambda: rows(4, 64) + rows(64, 64), skip=["above", "below"]
    )
    assert "one input well above zero" in failure


def test_a_masked_row_binds_only_an_operation_that_takes_masks(rows):
    def by_its_peak(x):
        peak = x.float().amax(-1, keepdim=True)
        return ((x - peak).exp().sum(-1).log() + peak[:, 0]).to(x.dtype)

    def around_the_first(x):
        return ((x.float() - x[:, :1]).mean(-1) + x[:, 0]).to(x.dtype)

    assert "first row of -inf" in failure_of(by_its_peak, lambda x: x.logsumexp(-1), rows, SIZES)
    check_kernel(around_the_first, lambda x: x.mean(-1), rows, SIZES)


def test_indices_may_differ_only_where_rounding_decides(rows):
    check_kernel(lambda x: x.argmax(-1), lambda x: x.argmax(-1), rows, SIZES)
    assert "no rounding" in failure_of(lambda x: x[:, :60].argmax(-1), lambda x: x.argmax(-1), rows, SIZES)


def test_a_check_that_runs_out_of_time_warns(rows):
    with pytest.warns(UserWarning, match="not reached"):
        check_kernel(softmax, softmax, rows, SIZES, seconds=0)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"writes": 3}, "writes has 3"),
        ({"skip": "layout"}, 'cannot skip "layout"'),
        ({"sizes": {"m": 4, "n": 2.5}}, "the size n is 2.5"),
        ({"only": "m=2 huge"}, "huge is no variation"),
    ],
)
def test_bad_options_name_their_cause(options, words):
    with pytest.raises((ValueError, TypeError, ks.Error), match=words):
        check_kernel(softmax, softmax, lambda m, n: torch.randn(m, n), **{"sizes": SIZES, **options})


def test_a_baseline_settles_whether_rounding_is_the_cause(device):
    def attention(q, k, v):
        return (q @ k.mT / 8).softmax(-1) @ v

    torch.manual_seed(0)
    heads = [3 * torch.randn(2, 256, 64, device=device).bfloat16() for _ in range(3)]
    expected, baseline = attention(*(each.double() for each in heads)), attention(*heads)
    actual = attention(heads[0] * 3, heads[1] / 3, heads[2])
    with pytest.raises(AssertionError):
        ks.testing.assert_close(actual, expected, check_dtype=False)
    ks.testing.assert_close(actual, expected, check_dtype=False, baseline=baseline)
    for wrong in (actual * 1.05, actual.index_fill(1, torch.tensor([9], device=device), 0)):
        with pytest.raises(AssertionError, match="does not excuse"):
            ks.testing.assert_close(wrong, expected, check_dtype=False, baseline=baseline)
    with pytest.raises(ValueError, match="the baseline has the shape"):
        ks.testing.assert_close(actual, expected, check_dtype=False, baseline=baseline[0])


def test_rounding_is_named_only_for_an_error_of_its_size():
    torch.manual_seed(0)
    expected = torch.randn(64, 64).double()
    for deviation, is_named in ((2e-2, True), (0.5, False)):
        with pytest.raises(AssertionError) as failure:
            ks.testing.assert_close(
                (expected + deviation * torch.randn(64, 64)).bfloat16(), expected, check_dtype=False
            )
        assert ("Rounding could be the cause" in str(failure.value)) == is_named


def test_nan_in_padding_must_not_leak(rows, device):
    def inputs(m, n):
        return *rows(m, n), torch.arange(n, device=device) % 4 != 1

    def selected(x, is_valid):
        return x.where(is_valid, 0).sum(-1)

    assert "leak from argument 0" in failure_of(lambda x, is_valid: (x * is_valid).sum(-1), selected, inputs, SIZES)
    check_kernel(selected, selected, inputs, SIZES)


def test_ties_and_lone_elements_are_no_fault(rows):
    check_kernel(lambda x: x.shape[1] - 1 - x.flip(-1).argmax(-1), lambda x: x.argmax(-1), rows, SIZES, only="zero_row")

    def norm(x):
        return F.layer_norm(x, x.shape[1:])

    check_kernel(norm, norm, rows, {"m": 4, "n": 32})


def test_mappings_are_paired_by_their_keys():
    def inputs(m, n):
        return {"b": torch.randn(m, n), "a": torch.randn(m, n)}

    def reference(a, b):
        return {"sum": a + b, "difference": a - b}

    check_kernel(lambda b, a: {"difference": a - b, "sum": a + b}, reference, inputs, SIZES, only="plain")
    assert "Result['sum']" in failure_of(lambda a, b: {"difference": a + b, "sum": a - b}, reference, inputs, SIZES)
    with pytest.raises(ks.Error, match="the kernel gives result..total"):
        check_kernel(lambda a, b: {"total": a + b, "difference": a - b}, reference, inputs, SIZES)


class BrokenBackward(torch.autograd.Function):
    forward = staticmethod(lambda context, x: -x)
    backward = staticmethod(lambda context, gradient: context.missing)


@pytest.mark.parametrize(
    ("kernel", "reference", "asks", "words"),
    [
        (BrokenBackward.apply, torch.neg, False, "AttributeError"),
        (lambda x: -x.detach(), torch.neg, True, "gradient of argument 0 is wrong"),
        (lambda x: (-x, x.detach() + 1), lambda x: (-x, x + 1), True, "gradient of argument 0 is wrong"),
        (torch.neg, lambda x: -x.detach(), True, "No case of the backward pass could be checked"),
    ],
)
def test_a_backward_pass_that_cannot_be_checked_is_no_pass(kernel, reference, asks, words):
    assert words in failure_of(kernel, reference, lambda: torch.randn(4, 8, requires_grad=asks))


def test_a_pass_that_says_little_is_refused_or_says_so():
    def inputs(m, n):
        return torch.randn(m, n)

    with pytest.raises(ks.Error, match="other values on a second call"):
        check_kernel(torch.zeros_like, F.dropout, inputs, SIZES)
    with pytest.warns(UserWarning, match="the typical case is unsupported"):
        check_kernel(lambda x: -x.view(len(x), 1), torch.neg, inputs, SIZES, skip="empty")
    assert "coarser than any input" in str(
        check_kernel(lambda x: -x.bfloat16(), torch.neg, inputs, SIZES, only="plain")
    )
    expected = torch.randn(64, 64)
    for baseline, words in ((1.2 * expected, "itself too far"), (expected.bfloat16(), "excuses no result in f32")):
        with pytest.raises(AssertionError, match=words):
            ks.testing.assert_close(baseline.float(), expected, baseline=baseline)


def test_a_loss_may_round_the_factors_that_all_its_gradients_share():
    class Mean(torch.autograd.Function):
        @staticmethod
        def forward(context, x):
            context.shape = x.shape
            return x.mean()

        @staticmethod
        def backward(context, gradient):
            return gradient.new_full(context.shape, 1 / max(context.shape.numel(), 1)) * gradient

    check_kernel(Mean.apply, torch.mean, lambda m, n: torch.randn(m, n).bfloat16(), {"m": 16, "n": 32})
