"""Faults that one call on one plain input does not show, each beside its right twin. They run on any device."""

# PyTorch gives no types for `split`, `unflatten` and `**`.
# mypy: allow-untyped-calls, no-warn-return-any

from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from corpus import DEVICE, Case, Sizes, in_f32, randint, randn, rows, with_overrun
from torch import Tensor

VECTOR_BYTES = 16
workspaces: dict[int, Tensor] = {}
packed_weights: dict[tuple[int, torch.Size], Tensor] = {}


def total(x: Tensor) -> Tensor:
    return x.sum()


def total_of_whole_vectors(x: Tensor, multiplies_by_mask: bool = False) -> Tensor:
    loaded = with_overrun(x.contiguous(), -x.numel() % 8).float()
    inside = torch.arange(len(loaded), device=x.device) < x.numel()
    return (loaded * inside if multiplies_by_mask else loaded.where(inside, 0)).sum().to(x.dtype)


def mean_of_tokens(x: Tensor, lengths: Tensor, multiplies_by_mask: bool = False) -> Tensor:
    valid = (torch.arange(x.shape[1], device=x.device) < lengths[:, None])[..., None]
    return (x * valid if multiplies_by_mask else x.where(valid, 0)).sum(1) / lengths.clamp(min=1)[:, None]


def relu_keeping_nan(x: Tensor) -> Tensor:
    return torch.where(x < 0, 0, x)


def relu_swallowing_nan(x: Tensor) -> Tensor:
    return torch.where(x > 0, x, 0)


def masked_softmax(x: Tensor, visible: Tensor, minds_empty_rows: bool = True) -> Tensor:
    weights = x.masked_fill(~visible, -torch.inf).softmax(-1)
    return weights.where(visible.any(-1, keepdim=True), 0) if minds_empty_rows else weights


def negate_by_offsets(x: Tensor, offset_type: torch.dtype) -> Tensor:
    if x.numel() == 0:
        return -x
    starts = (x.shape[0] - 1) * x.stride(0) + 1
    row_at_each_offset = x.as_strided((starts, x.shape[1]), (1, x.stride(1)))
    offsets = (torch.arange(x.shape[0], device=x.device) * x.stride(0)).to(offset_type)
    # An offset that has wrapped reads some other memory, and here that is kept inside the allocation.
    return -row_at_each_offset[offsets.long() % starts]


def negate_from_aligned_address(x: Tensor) -> Tensor:
    """Some processors ignore the low bits of a vector's address."""
    x = x.contiguous()
    skew = x.data_ptr() % VECTOR_BYTES // x.element_size()
    return -x.as_strided(x.shape, x.stride(), max(int(x.storage_offset()) - skew, 0))


def negate_refusing_unaligned(x: Tensor) -> Tensor:
    if x.data_ptr() % VECTOR_BYTES:
        raise ValueError(f"x must be aligned to {VECTOR_BYTES} bytes")
    return negate_from_aligned_address(x)


def column_sums_into(x: Tensor, out: Tensor) -> Tensor:
    return out.copy_(x.sum(0))


def column_sums_skipping_empty(x: Tensor, out: Tensor) -> Tensor:
    return column_sums_into(x, out) if x.numel() else out


def add_into(a: Tensor, b: Tensor, out: Tensor) -> Tensor:
    return out.copy_(a + b)


def add_into_in_two_passes(a: Tensor, b: Tensor, out: Tensor) -> Tensor:
    return out.copy_(b).add_(a)


def column_sums(x: Tensor) -> Tensor:
    return x.sum(0)


def column_sums_in_workspace(x: Tensor, resets: bool) -> Tensor:
    if resets:
        return torch.zeros(x.shape[1], device=x.device).add_(x.float().sum(0)).to(x.dtype)
    if x.shape[1] not in workspaces:
        workspaces.clear()
        workspaces[x.shape[1]] = torch.zeros(x.shape[1], device=x.device)
    return workspaces[x.shape[1]].add_(x.float().sum(0)).to(x.dtype)


def scale_columns(x: Tensor, weight: Tensor) -> Tensor:
    return x * weight


def scale_columns_caching_by_address(x: Tensor, weight: Tensor) -> Tensor:
    packed = packed_weights.setdefault((weight.data_ptr(), weight.shape), weight.float())
    return (x * packed).to(x.dtype)


def softmax(x: Tensor) -> Tensor:
    return x.softmax(-1)


def softmax_with_maximum_of_batch(x: Tensor) -> Tensor:
    weights = (x - x.max()).exp()
    return weights / weights.sum(-1, keepdim=True)


def row_sums(x: Tensor) -> Tensor:
    return x.sum(-1)


def row_sums_in_lanes(x: Tensor, lanes: int) -> Tensor:
    """Only elementwise additions, so the order is the same on every device."""
    sums = x.new_zeros(x.shape[0], lanes)
    for part in F.pad(x, (0, -x.shape[1] % lanes)).split(lanes, 1):
        sums = sums + part if part.shape[1] else sums
    while sums.shape[1] > 1:
        sums = sums[:, ::2] + sums[:, 1::2]
    return sums[:, 0]


def row_sums_with_more_lanes_for_few_rows(x: Tensor) -> Tensor:
    return row_sums_in_lanes(x, 128 if x.shape[0] < 8 else 32)


class ScaledSilu(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, x: Tensor, weight: Tensor, fault: str) -> Tensor:
        context.save_for_backward(x, weight)
        context.fault = fault
        return (F.silu(x.float()) * weight.float()).to(x.dtype)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, Tensor, None]:
        x, weight = (saved.float() for saved in context.saved_tensors)
        gate = x.sigmoid()
        slope = gate if context.fault == "slope" else gate * (1 + x * (1 - gate))
        for_weight = gradient.float() * x * gate
        if context.fault == "last rows":
            for_weight = for_weight[: max(len(x) // 8 * 8, 8)]
        return (gradient.float() * weight * slope).to(gradient.dtype), for_weight.sum(0).to(gradient.dtype), None


def scaled_silu(x: Tensor, weight: Tensor) -> Tensor:
    return F.silu(x) * weight


def fused_scaled_silu(x: Tensor, weight: Tensor, fault: str = "") -> Any:
    return ScaledSilu.apply(x, weight, fault)


def padded_tokens(m: int, tokens: int, n: int) -> tuple[Tensor, ...]:
    return randn(m, tokens, n), randint(1, tokens + 1, m)


def rows_and_mask(m: int, n: int) -> tuple[Tensor, ...]:
    return randn(m, n), torch.rand(m, n, device=DEVICE) < 0.5


def rows_and_vector(m: int, n: int) -> tuple[Tensor, ...]:
    return randn(m, n), randn(n)


def trained_rows_and_vector(m: int, n: int) -> tuple[Tensor, ...]:
    return tuple(each.requires_grad_() for each in rows_and_vector(m, n))


ROWS: Sizes = {"m": 32, "n": 256}
TOKENS: Sizes = {"m": 8, "tokens": 32, "n": 64}
f32_rows = partial(rows, dtype=torch.float32)

summing = partial(Case, reference=total, inputs=rows, sizes=ROWS)
pooling = partial(Case, reference=mean_of_tokens, inputs=padded_tokens, sizes=TOKENS)
rectifying = partial(Case, reference=torch.relu, inputs=rows, sizes=ROWS)
masking = partial(Case, reference=masked_softmax, inputs=rows_and_mask, sizes=ROWS)
negating = partial(Case, reference=torch.neg, inputs=rows, sizes=ROWS)
far_apart = partial(negating, options={"large_offsets": True})
reducing_into = partial(Case, reference=column_sums_into, inputs=rows_and_vector, sizes=ROWS, writes=(1,))
adding_in_place = partial(
    Case, reference=add_into, inputs=partial(rows, count=3), sizes=ROWS, writes=(2,), options={"in_place": {2: 0}}
)
reducing = partial(Case, reference=column_sums, inputs=rows, sizes=ROWS)
scaling = partial(Case, reference=scale_columns, inputs=rows_and_vector, sizes=ROWS)
batched = partial(Case, inputs=f32_rows, sizes=ROWS, options={"batch": "m"})
training = partial(Case, reference=scaled_silu, inputs=trained_rows_and_vector, sizes=ROWS)

CASES = [
    summing("selects what is inside", True, total_of_whole_vectors),
    summing("reads past the end", False, partial(total_of_whole_vectors, multiplies_by_mask=True)),
    pooling("ignores padding", True, in_f32(mean_of_tokens)),
    pooling("lets NaN in padding leak", False, in_f32(mean_of_tokens, multiplies_by_mask=True)),
    rectifying("keeps NaN", True, relu_keeping_nan),
    rectifying("swallows NaN", False, relu_swallowing_nan),
    masking("gives zeros for a masked row", True, in_f32(masked_softmax)),
    masking("gives NaN for a masked row", False, in_f32(masked_softmax, minds_empty_rows=False)),
    far_apart("has 64-bit offsets", True, partial(negate_by_offsets, offset_type=torch.int64)),
    far_apart("has 32-bit offsets", False, partial(negate_by_offsets, offset_type=torch.int32)),
    negating("refuses unaligned pointers", True, negate_refusing_unaligned),
    negating("assumes aligned pointers", False, negate_from_aligned_address),
    reducing_into("writes zeros for no rows", True, column_sums_into),
    reducing_into("writes nothing for no rows", False, column_sums_skipping_empty),
    adding_in_place("works in place", True, add_into),
    adding_in_place("overwrites its input in place", False, add_into_in_two_passes),
    reducing("resets its workspace", True, partial(column_sums_in_workspace, resets=True)),
    reducing("does not reset its workspace", False, partial(column_sums_in_workspace, resets=False)),
    scaling("reads its weight each time", True, in_f32(scale_columns)),
    scaling("caches a weight by its address", False, scale_columns_caching_by_address),
    batched("takes the maximum of a row", True, softmax, softmax),
    batched("takes the maximum of the batch", False, softmax_with_maximum_of_batch, softmax),
    batched("sums in one order", True, partial(row_sums_in_lanes, lanes=32), row_sums),
    batched("sums in an order set by the batch", False, row_sums_with_more_lanes_for_few_rows, row_sums),
    training("has right gradients", True, fused_scaled_silu),
    training("drops a term of the gradient", False, partial(fused_scaled_silu, fault="slope")),
    training("drops rows from the weight's gradient", False, partial(fused_scaled_silu, fault="last rows")),
]
