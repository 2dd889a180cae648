"""The planted operators are exact apart from their fault, so what must be named does not depend on the machine."""

import dataclasses
import functools
import itertools
import re
import threading
import types

import kernelscope as ks
import numpy as np
import pytest

torch = pytest.importorskip("torch")
nn = torch.nn
TorchDispatchMode = pytest.importorskip("torch.utils._python_dispatch").TorchDispatchMode
check_repeatable, check_batch_invariant = ks.testing.check_repeatable, ks.testing.check_batch_invariant

calls = itertools.count()
LIBRARY = torch.library.Library("planted", "DEF")


def nudged(x, by):
    """The first feature of every token moves."""
    result = x.clone()
    result[..., 0] += by
    return result


for name, implementation in {
    "by_batch": lambda x: nudged(x, 0.25 * (x.numel() > 12)),
    "by_call": lambda x: nudged(x, next(calls) % 2 * 0.25),
    "by_position": lambda x: torch.cat([x[:-1], nudged(x[-1:], 0.25 * (len(x) > 1))]),
}.items():
    LIBRARY.define(f"{name}(Tensor x) -> Tensor")
    LIBRARY.impl(name, implementation, "CompositeExplicitAutograd")
LIBRARY.define("by_batch_with_counts(Tensor x, Tensor counts) -> Tensor")
LIBRARY.impl("by_batch_with_counts", lambda x, counts: planted.by_batch(x), "CompositeExplicitAutograd")
LIBRARY.define("by_batch_into(Tensor(a!) out, Tensor x) -> ()")
LIBRARY.impl("by_batch_into", lambda out, x: (out.copy_(planted.by_batch(x)), None)[1], "CompositeExplicitAutograd")
planted = torch.ops.planted


class Apply(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


def stack(*functions):
    return nn.Sequential(*map(Apply, functions))


def double(x):
    return x * 2


def tokens(rows=4, device="cpu"):
    """Distinct whole numbers, [rows, 3, 4]."""
    return torch.randperm(rows * 12, generator=torch.Generator().manual_seed(0)).view(rows, 3, 4).float().to(device)


def failure(check, *arguments, **options):
    with pytest.raises(AssertionError) as caught:
        check(*arguments, **options)
    return str(caught.value)


def headline(*arguments, **options):
    return failure(*arguments, **options).splitlines()[0]


def test_a_pass_says_what_it_compared(device):
    model = stack(double, lambda x: {"sums": x.sum(-1), "loss": x.sum()})
    compared = check_batch_invariant(model, (tokens(device=device),))
    assert compared.trials == tuple(f"{rows} rows alone and in a batch of {n}" for rows, n in [(4, 4), (2, 2), (4, 8)])
    assert (compared.outputs, compared.operations) == (("output.sums",), 2)
    assert "output.loss" in str(compared)
    compared = check_repeatable(model, (tokens(device=device),))
    assert (compared.outputs, compared.operations, compared.notes) == (("output.sums", "output.loss"), 3, ())


@pytest.mark.parametrize(
    ("check", "operator"), [(check_batch_invariant, "by_batch"), (check_repeatable, "by_call")], ids=["batch", "repeat"]
)
@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_names_the_operator_its_place_and_the_difference(check, operator, mode, device):
    with mode():
        text = failure(check, stack(double, getattr(planted, operator), double), (tokens(device=device),))
    assert f"planted.{operator}.default in 1 (Apply) gives other bits for equal inputs" in text.splitlines()[0]
    assert f"{__file__}:{Apply.forward.__code__.co_firstlineno + 1}" in text
    assert "(float32[4, 3, 4]) -> float32[4, 3, 4]" in text
    count = "3 of 12" if operator == "by_batch" else "12 of 48"
    assert re.search(rf"result +{count} elements differ, by up to 0.25 ", text)
    assert f"output: {count} elements differ, by up to 0.5 " in text


def test_lists_later_operators_but_not_those_that_inherit(device):
    model = stack(planted.by_batch, double, planted.by_batch, double, planted.by_batch, planted.by_position, double)
    text = failure(check_batch_invariant, model, tokens(1, device))
    assert "in 0 (Apply)" in text.splitlines()[0]
    assert "2 x planted.by_batch.default in * (Apply)" in text
    assert "planted.by_position.default in 5 (Apply)" in text
    assert "aten.mul" not in text
    assert "with these results made equal, the outputs are equal" in text


@pytest.mark.parametrize(
    ("there", "back"),
    [
        (lambda x: x.reshape(-1, 4), lambda x: x.view(-1, 3, 4)),
        (lambda x: x.transpose(0, 1), lambda x: x.transpose(0, 1)),
        (lambda x: x.transpose(0, 1).reshape(-1, 4), lambda x: x.view(3, -1, 4).transpose(0, 1)),
        (lambda x: x.flip(0), lambda x: x.flip(0)),
    ],
    ids=["flattened", "tokens first", "tokens first and flattened", "reversed"],
)
@pytest.mark.parametrize("rows", [1, 4])
def test_finds_the_row_in_any_layout(there, back, rows):
    assert check_batch_invariant(stack(there, double, back), tokens(rows)).operations >= 1
    text = failure(check_batch_invariant, stack(there, double, planted.by_batch, back), tokens(rows))
    assert "planted.by_batch" in text.splitlines()[0]
    assert re.search("result +3 of 12 elements differ, by up to 0.25 ", text)


def test_follows_tokens_through_a_loop_over_experts():
    def experts(x, operator):
        flat = x.reshape(-1, 4)
        chosen, result = flat[:, 1].long() % 5, torch.zeros_like(flat)
        for expert in chosen.unique().tolist():
            (mine,) = torch.where(chosen == expert)
            result.index_add_(0, mine, operator(flat[mine] * (expert + 1)))
        return result.view(x.shape)

    assert check_batch_invariant(lambda x: experts(x, double), tokens(16)).outputs == ("output",)
    text = failure(check_batch_invariant, lambda x: experts(x, planted.by_batch), tokens(16))
    assert "planted.by_batch.default gives other bits" in text


def test_counts_of_the_whole_batch_are_not_blamed():
    def grouped(x):
        counts = torch.histc(x, bins=2, min=0, max=48).int()
        return planted.by_batch_with_counts(x, counts)

    assert "by_batch_with_counts.default gives other bits" in headline(check_batch_invariant, grouped, tokens())


def test_sorting_the_whole_batch_and_back_is_no_fault():
    def in_order(x):
        values, order = x.flatten().sort()
        return (values * 2)[order.argsort()].view(x.shape)

    assert check_batch_invariant(in_order, tokens()).outputs == ("output",)


def test_a_difference_that_later_rounding_hides_still_fails():
    text = failure(check_batch_invariant, stack(planted.by_batch, torch.floor), tokens())
    assert "planted.by_batch" in text
    assert "equal on these inputs" in text


def test_names_an_operator_that_combines_rows():
    assert "aten.amax.default combines the rows" in headline(check_batch_invariant, lambda x: x / x.amax(), tokens())
    assert "batch_norm" in headline(check_batch_invariant, nn.BatchNorm1d(3), tokens())


def test_names_the_operators_that_only_one_size_takes():
    text = failure(check_batch_invariant, stack(double, lambda x: x / 3 if len(x) == 1 else x * 0.33), tokens())
    assert "different operators from aten.div.Tensor in 1 (Apply)" in text
    assert re.search("in the batch +aten.mul.Tensor", text)
    assert check_batch_invariant(lambda x: x / 2 if len(x) == 1 else x * 0.5, tokens()).outputs == ("output",)


def test_does_not_blame_an_operator_for_its_arguments():
    text = failure(check_batch_invariant, lambda x: x / len(x), tokens())
    assert "is called with other arguments" in text
    assert "alone: 1; in the batch: 4" in text


def test_says_when_other_padding_keeps_the_runs_from_lining_up():
    def padded(rows):
        return torch.from_numpy(np.ones((len(rows), 2 + len(rows), 4))).exp().sum(1)

    assert "cannot be lined up from aten.exp.default on" in headline(check_batch_invariant, padded, torch.arange(4))


def test_rows_that_change_places_fail():
    assert "rows were moved" in failure(check_batch_invariant, lambda x: x.flip(0), tokens())
    assert "an operand of aten.add" in headline(check_batch_invariant, lambda x: x + x.flip(0), tokens())


@pytest.mark.parametrize("last", [double, lambda x: x])
def test_says_when_memory_was_written_behind_the_dispatcher(last):
    def foreign(x):
        out = torch.empty_like(x)
        np.add(x.numpy(), len(x), out=out.numpy())
        return out

    text = failure(check_batch_invariant, stack(double, foreign, last), tokens())
    assert "comes from aten.empty_like.default in 1 (Apply)" in text
    assert "such as an extension" in text
    assert "equal inputs" not in text


def test_uninitialised_memory_that_is_overwritten_is_no_fault():
    def in_halves(x):
        out = torch.empty_like(x)
        out.numpy()[:] = next(calls)
        out[:, :1] = x[:, :1]
        out[:, 1:] = x[:, 1:]
        return out.mul_(2)

    assert check_repeatable(in_halves, tokens()).operations == 3
    assert check_batch_invariant(in_halves, tokens()).operations == 3


def test_names_an_operator_that_is_handed_uninitialised_memory_for_its_result(device):
    def into(x):
        out = torch.empty_like(x)
        planted.by_batch_into(out, x)
        return out

    text = headline(check_batch_invariant, stack(double, into, double), tokens(device=device))
    assert "planted.by_batch_into.default in 1 (Apply) gives other bits for equal inputs" in text


def test_names_a_read_of_uninitialised_memory():
    class Littering(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            result = function(*args, **(kwargs or {}))
            return result.fill_(next(calls)) if function is torch.ops.aten.empty_like.default else result

    with Littering():
        text = failure(check_repeatable, stack(double, lambda x: x + torch.empty_like(x)), tokens())
    assert "comes from aten.empty_like.default in 1 (Apply)" in text
    assert "uninitialised" in text


def test_a_row_in_the_middle_is_compared_too():
    x = tokens()

    def on_one_row(rows):
        return rows + (rows == x[2]) * (len(rows) > 1)

    assert "row 2 alone and in a batch of 4" in failure(check_batch_invariant, on_one_row, x)


def test_outputs_are_found_in_any_container_and_the_rest_is_listed():
    @dataclasses.dataclass(slots=True)
    class Result:
        hidden: object

    compared = check_repeatable(lambda x: {"result": Result([x * 2]), "loss": 0.5, "text": ["a"]}, tokens())
    assert compared.outputs == ("output.result.hidden.0",)
    assert compared.notes == ("not compared: output.loss, output.text.0 (not a dense tensor)",)


def test_a_method_keeps_the_names_of_its_model():
    model = functools.partial(stack(double, planted.by_batch).forward)
    assert "in 1 (Apply)" in headline(check_batch_invariant, model, tokens())


def test_names_state_that_the_model_keeps():
    class Counting(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("seen", torch.zeros(()))

        def forward(self, x):
            return x + self.seen.add_(1)

    assert "comes from the model's 0.seen" in failure(check_repeatable, nn.Sequential(Counting()), tokens())


def test_a_difference_that_does_not_recur_still_fails():
    offsets = itertools.chain([1], itertools.repeat(0))
    assert "no operation was seen" in headline(check_repeatable, lambda x: x + next(offsets), tokens())


def test_random_numbers_repeat_but_depend_on_the_batch(device):
    x, state = tokens(16, device) + 1, torch.get_rng_state()
    assert "random numbers" in str(check_repeatable(nn.Dropout(), x))
    assert "draws other random numbers" in headline(check_batch_invariant, nn.Dropout(), x)
    assert torch.equal(state, torch.get_rng_state())


def test_says_when_the_batch_may_not_be_the_cause():
    assert "see check_repeatable" in failure(check_batch_invariant, lambda x: x + next(calls), tokens())


def test_every_run_has_its_own_arguments_and_caches_are_split():
    def step(x, *, cache, table):
        cache.keys = torch.cat([cache.keys, x.mul_(2)], 1)
        return cache.keys + table

    x, cache = tokens(2), types.SimpleNamespace(keys=tokens(2))
    for check in (check_repeatable, check_batch_invariant):
        compared = check(step, (x,), {"cache": cache, "table": torch.ones(4)})
    assert "the first axis of args.0, cache.keys" in str(compared)
    assert torch.equal(x, tokens(2)) and torch.equal(cache.keys, tokens(2))


def test_names_an_operator_of_the_backward_pass():
    class Unsteady(torch.autograd.Function):
        forward = staticmethod(lambda context, x: x * 2)
        backward = staticmethod(lambda context, gradient: planted.by_call(gradient))

    def gradient(x):
        return torch.autograd.grad(Unsteady.apply(x).square().sum(), x)

    assert "planted.by_call.default in UnsteadyBackward" in headline(
        check_repeatable, gradient, tokens().requires_grad_()
    )


def test_a_module_outside_the_model_takes_the_name_of_its_caller():
    assert "in 1 (Apply)" in headline(
        check_batch_invariant, stack(double, lambda x: stack(planted.by_batch)(x)), tokens()
    )


def test_compiled_code_is_watched_as_it_runs():
    def backend(graph, inputs):
        return lambda *arguments: [planted.by_batch(each) for each in graph(*arguments)]

    model = torch.compile(stack(double), backend=backend, dynamic=False)
    assert "planted.by_batch.default in" in headline(check_batch_invariant, model, tokens())


def test_results_past_the_room_for_copies_are_still_measured(monkeypatch):
    monkeypatch.setattr("kernelscope._invariance_watch.KEPT_BYTES", 64)
    text = failure(check_batch_invariant, stack(double, double, planted.by_batch, planted.by_batch), tokens())
    assert "in 2 (Apply)" in text.splitlines()[0]
    assert re.search("result +3 of 12", text)
    assert "were not judged" in text


def test_does_not_claim_to_have_replaced_a_result_of_which_it_has_no_copy(monkeypatch):
    monkeypatch.setattr("kernelscope._invariance_watch.KEPT_BYTES", 0)
    text = failure(check_batch_invariant, stack(planted.by_batch, torch.floor), tokens())
    assert "planted.by_batch" in text.splitlines()[0]
    assert "made equal" not in text


@pytest.mark.parametrize("dtype", ["bool", "float8_e4m3fn", "bfloat16", "float32", "int64", "complex128"])
def test_one_changed_bit_or_a_swap_changes_the_fingerprint(dtype, device):
    from kernelscope import _invariance_bits as bits

    rng = np.random.default_rng(0)
    for shape in [(), (7,), (3, 5), (2, bits.PIECE_COLUMNS + 3)]:
        x = torch.zeros(shape, dtype=getattr(torch, dtype), device=device)
        zeros = bits.fingerprint_of(x)
        assert bits.locate(zeros, x.clone(), bits.NO_BATCH)
        memory = x.view(-1).view(torch.uint8)
        for byte in (0, len(memory) - 1, rng.integers(len(memory))):
            memory[byte] = 1 if dtype == "bool" else 128
            assert not bits.locate(zeros, x, bits.NO_BATCH)
            if x.numel() > 1 and byte == 0:
                swapped = memory.view(x.numel(), -1).roll(1, 0).view(x.dtype).view(shape)
                assert not bits.locate(bits.fingerprint_of(x), swapped, bits.NO_BATCH)
            memory[byte] = 0


def test_nan_equals_itself_and_zeros_differ_by_sign():
    assert check_repeatable(lambda x: x / x, tokens()).outputs == ("output",)
    assert "48 of 48" in failure(check_repeatable, lambda x: x * (0.0, -0.0)[next(calls) % 2], tokens())


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda: check_repeatable(lambda x: None, tokens()), ks.Error, "returns no tensor"),
        (lambda: check_repeatable(lambda x: x[:0], tokens()), ks.Error, "nothing to compare"),
        (lambda: check_repeatable(lambda x: x * torch.nan, tokens()), ks.Error, r"output \(all NaN"),
        (lambda: check_repeatable(lambda x: x.numpy(), tokens()), ks.Error, "not a dense tensor"),
        (lambda: check_repeatable(double, tokens().to("meta")), ks.Error, "not a dense tensor"),
        (lambda: check_batch_invariant(list, tokens()), ks.Error, "nothing to compare"),
        (lambda: check_batch_invariant(torch.sum, tokens()), ks.Error, "nothing to compare"),
        (lambda: check_batch_invariant(torch.mm, (torch.eye(3), torch.eye(3))), ks.Error, "axis of args.0, args.1"),
        (lambda: check_repeatable(double, (threading.Lock(),)), ks.Error, "cannot be copied"),
        (lambda: check_batch_invariant(double, (3,)), ValueError, "no rows"),
        (lambda: check_batch_invariant(double, tokens(), batch_sizes=[1]), ValueError, "2 or more"),
        (lambda: check_batch_invariant(double, tokens(), batch_sizes=[]), ValueError, "2 or more"),
        (lambda: check_repeatable(double, tokens(), runs=1), ValueError, "2 or more"),
        (lambda: check_repeatable(double, {"x": tokens()}), TypeError, "as kwargs"),
        (lambda: check_repeatable("gpt2", tokens()), TypeError, "model is a str"),
    ],
)
def test_refuses_rather_than_pass_on_nothing(call, error, words):
    with pytest.raises(error, match=words):
        call()


@pytest.fixture
def triton_step(device, monkeypatch):
    """Doubles its input and adds `shift`. In a batch of more than one row it also adds `fault`."""
    monkeypatch.setenv("TRITON_INTERPRET", str(int(device == "cpu")))
    triton = pytest.importorskip("triton")
    tl = triton.language
    monkeypatch.setitem(globals(), "tl", tl)

    @triton.jit
    def double_rows(x, out, rows, shift, fault):
        at = tl.program_id(0) * 4 + tl.arange(0, 4)
        tl.store(out + at, tl.load(x + at) * 2 + shift + fault * (rows > 3))

    def step(x, shift=0.0, fault=0.0, in_place=False):
        out = x if in_place else torch.empty_like(x)
        double_rows[(x.numel() // 4,)](x, out, x.numel() // 4, shift, fault)
        return out

    with_grid = triton.KernelInterface.__getitem__
    yield step
    assert triton.KernelInterface.__getitem__ is with_grid


def test_a_triton_kernel_is_an_operation(triton_step, device):
    x = tokens(2, device)
    assert check_batch_invariant(stack(double, triton_step), x, batch_sizes=[2]).operations == 2
    for in_place in (False, True):
        faulty = functools.partial(triton_step, fault=0.25, in_place=in_place)
        text = failure(check_batch_invariant, stack(triton_step, faulty, triton_step), x)
        assert "triton.double_rows in 1 (Apply) gives other bits for equal inputs" in text.splitlines()[0]
        assert re.search("result +12 of 12 elements differ, by up to 0.25 ", text)
        assert "with these results made equal, the outputs are equal" in text
    text = failure(check_batch_invariant, lambda x: triton_step(x, shift=len(x) / 2), x)
    assert "triton.double_rows is called with other arguments" in text
    assert re.search("shift +alone: 0.5; in the batch: 1.0", text)


@pytest.mark.gpu
def test_names_atomic_additions(gpu):
    x, slots = torch.randn(1 << 20, device=gpu), torch.randint(8, (1 << 20,), device=gpu)
    text = headline(check_repeatable, lambda x: x.new_zeros(8).index_add_(0, slots, x * 2) + 1, x)
    assert "aten.index_add_.default gives other bits" in text


@pytest.mark.gpu
def test_agrees_with_a_direct_comparison_of_a_vendor_product(gpu):
    torch.manual_seed(0)
    model, x = nn.Sequential(nn.ReLU(), nn.Linear(4096, 4096, bias=False)).to(gpu), torch.randn(256, 4096, device=gpu)
    differing = int((model(x[:1]) != model(x)[:1]).sum())
    assert differing > 0
    text = failure(check_batch_invariant, model, x)
    assert "aten.mm.default in 1 (Linear)" in text.splitlines()[0]
    assert re.search(f"result +{differing} of 4096 ", text)
