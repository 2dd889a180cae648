"""Right and wrong kernels of operations that open_kernels.py lacks. Keep them out of tuning."""

# PyTorch gives no types for `split`, `unflatten` and `**`.
# mypy: allow-untyped-calls, no-warn-return-any

import math
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from corpus import Case, Sizes, in_f32, randint, randn, rows
from torch import Tensor

BLOCK = 32
LOG2_E = math.log2(math.e)
IGNORED = -100
F16, F32 = torch.float16, torch.float32


def rotate(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    first, second = x.chunk(2, -1)
    return torch.cat([first * cos - second * sin, second * cos + first * sin], -1)


def rope(x: Tensor, positions: Tensor, frequency_type: torch.dtype | None = None) -> Tensor:
    wide = torch.promote_types(x.dtype, F32)
    frequencies = 10000 ** -(torch.arange(0, x.shape[-1], 2, device=x.device, dtype=wide) / x.shape[-1])
    angles = positions[:, None, None] * frequencies.to(frequency_type or wide).to(wide)
    return rotate(x, angles.cos().to(x.dtype), angles.sin().to(x.dtype))


def rope_counting_from_first(x: Tensor, positions: Tensor) -> Tensor:
    return rope(x, positions[:1] + torch.arange(len(x), device=x.device))


def swiglu(gate: Tensor, up: Tensor) -> Tensor:
    return F.silu(gate) * up


def swiglu_by_exp2(gate: Tensor, up: Tensor) -> Tensor:
    return gate * (1 + (gate * -LOG2_E).exp2()).reciprocal() * up


def swiglu_by_growing_exp(gate: Tensor, up: Tensor) -> Tensor:
    return gate * (gate.exp() / (1 + gate.exp())) * up


def cross_entropy(logits: Tensor, targets: Tensor) -> Tensor:
    return F.cross_entropy(logits, targets, reduction="none", ignore_index=IGNORED)


def online_cross_entropy(logits: Tensor, targets: Tensor, rescales: bool = True) -> Tensor:
    """The loss is f32, whatever the logits are."""
    logits = logits.float()
    peak, mass = logits.new_full((len(logits),), torch.finfo(F32).min), logits.new_zeros(len(logits))
    for block in logits.split(8 * BLOCK, 1):
        higher = torch.maximum(peak, block.amax(1))
        mass = (mass * (peak - higher).exp() if rescales else mass) + (block - higher[:, None]).exp().sum(1)
        peak = higher
    chosen = logits.gather(1, targets.clamp(min=0)[:, None])[:, 0]
    return (peak - chosen + mass.log()).where(targets != IGNORED, 0)


def mean_loss(logits: Tensor, targets: Tensor) -> Tensor:
    return cross_entropy(logits, targets).sum() / (targets != IGNORED).sum().clamp(min=1)


def online_mean_loss(logits: Tensor, targets: Tensor, counts_ignored: bool = False) -> Tensor:
    counted = torch.ones_like(targets) if counts_ignored else targets != IGNORED
    return online_cross_entropy(logits, targets).sum() / counted.sum().clamp(min=1)


def route(logits: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """Of equal experts, the first wins."""
    best, experts = logits.sort(dim=1, descending=True, stable=True)
    return best[:, :k].softmax(1), experts[:, :k]


def route_by_argmax(logits: Tensor, k: int, taken: float = -math.inf, by_value: bool = False) -> tuple[Tensor, Tensor]:
    left, picks = logits.clamp(min=torch.finfo(F32).min), []
    for _ in range(min(k, logits.shape[1])):
        picks.append(left.argmax(1, keepdim=True))
        if by_value:
            left = left.masked_fill(left == left.gather(1, picks[-1]), taken)
        else:
            left = left.scatter(1, picks[-1], taken)
    experts = torch.cat(picks, 1)
    return logits.gather(1, experts).softmax(1), experts


def cumsum(x: Tensor) -> Tensor:
    return x.cumsum(1)


def cumsum_in_blocks(x: Tensor, carry_type: torch.dtype = F32) -> Tensor:
    carry, parts = x.new_zeros(len(x), 1), []
    for block in x.split(BLOCK, 1):
        parts.append(block.cumsum(1) + carry)
        carry = parts[-1][:, -1:].to(carry_type).float()
    return torch.cat(parts, 1)


def quantise(x: Tensor) -> tuple[Tensor, Tensor]:
    scale = x.abs().amax(1, keepdim=True).clamp(min=1e-10) / 127
    return (x / scale).round().to(torch.int8), scale


def quantise_by_reciprocal(x: Tensor, fault: str = "") -> tuple[Tensor, Tensor]:
    x = x.float()
    peak = (x.amax(1, keepdim=True).abs() if fault == "signed" else x.abs().amax(1, keepdim=True)).clamp(min=1e-10)
    scaled = x * (127 / peak)
    codes = (scaled + 0.5).trunc() if fault == "adds a half" else scaled.round()
    return codes.clamp(-127, 127).to(torch.int8), peak / 127


def embedding_bag(table: Tensor, ids: Tensor, weights: Tensor) -> Tensor:
    return (table[ids] * weights[..., None]).sum(1)


def embedding_bag_in_turn(table: Tensor, ids: Tensor, weights: Tensor, id_type: torch.dtype = torch.int32) -> Tensor:
    sums = table.new_zeros(len(ids), table.shape[1])
    for at in reversed(range(ids.shape[1])):
        sums += table[ids[:, at].to(id_type).long()] * weights[:, at, None]
    return sums


def causal_conv(x: Tensor, taps: Tensor) -> Tensor:
    return F.conv1d(F.pad(x, (taps.shape[1] - 1, 0))[None], taps[:, None], groups=len(x))[0]


def causal_conv_by_shifts(x: Tensor, taps: Tensor) -> Tensor:
    padded = F.pad(x, (taps.shape[1] - 1, 0))
    return torch.stack([padded[:, at : at + x.shape[1]] * taps[:, at, None] for at in range(taps.shape[1])]).sum(0)


def causal_conv_without_halo(x: Tensor, taps: Tensor) -> Tensor:
    return torch.cat([causal_conv_by_shifts(chunk, taps) for chunk in x.split(4 * BLOCK, 1)], 1)


def group_norm(x: Tensor, weight: Tensor, groups: int) -> Tensor:
    return F.group_norm(x, groups, weight)


def group_norm_in_two_passes(x: Tensor, weight: Tensor, groups: int, fault: str = "") -> Tensor:
    grouped = x.unflatten(1, (groups, -1)).flatten(2)
    centred = grouped - grouped.mean(2, keepdim=True)
    variance = centred.square().sum(2, keepdim=True) / (grouped.shape[2] - (fault == "unbiased"))
    deviation = variance.sqrt() + 1e-5 if fault == "epsilon outside" else (variance + 1e-5).sqrt()
    return (centred / deviation).reshape(x.shape) * weight[:, None]


def future(q: Tensor, k: Tensor, past: int) -> Tensor:
    return torch.ones(q.shape[-2], k.shape[-2], dtype=torch.bool, device=q.device).triu(1 + past)


def attention_with_past(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    scores = q @ k.mT * q.shape[-1] ** -0.5
    return scores.masked_fill(future(q, k, k.shape[-2] - q.shape[-2]), -torch.inf).softmax(-1) @ v


def flash_attention(
    q: Tensor, k: Tensor, v: Tensor, weight_type: torch.dtype = torch.bfloat16, first_peak: float = torch.finfo(F32).min
) -> Tensor:
    hidden = future(q, k, k.shape[-2] - q.shape[-2])
    peak, mass, sums = torch.full_like(q[..., :1], first_peak), torch.zeros_like(q[..., :1]), torch.zeros_like(q)
    for start in range(0, k.shape[-2], BLOCK):
        keys = slice(start, start + BLOCK)
        scores = (q @ k[:, keys].mT * (LOG2_E * q.shape[-1] ** -0.5)).masked_fill(hidden[:, keys], -torch.inf)
        higher = torch.maximum(peak, scores.amax(-1, keepdim=True))
        weights, decay = (scores - higher).exp2(), (peak - higher).exp2()
        mass = mass * decay + weights.sum(-1, keepdim=True)
        sums = sums * decay + weights.to(weight_type).float() @ v[:, keys]
        peak = higher
    return sums / mass


def adamw(p: Tensor, g: Tensor, m: Tensor, v: Tensor, step: int, rate: float) -> tuple[Tensor, ...]:
    m, v = 0.9 * m + 0.1 * g, 0.999 * v + 0.001 * g * g
    update = m / (1 - 0.9**step) / ((v / (1 - 0.999**step)).sqrt() + 1e-6)
    return p * (1 - rate * 0.1) - rate * update, m, v


def fused_adamw(p: Tensor, g: Tensor, m: Tensor, v: Tensor, step: int, rate: float, fault: str = "") -> Any:
    m, v = 0.9 * m + 0.1 * g, torch.addcmul(0.999 * v, g, g, value=0.001)
    correction = math.sqrt(1 - 0.999**step)
    divisor = (v.sqrt() + 1e-6) / correction if fault == "epsilon" else v.sqrt() / correction + 1e-6
    change, kept = rate / (1 - 0.9**step) * (m / divisor), 1 - rate * 0.1
    return (p - change) * kept if fault == "decays last" else p * kept - change, m, v


def linear(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    return x @ weight.mT + bias


def linear_with_split_k(x: Tensor, weight: Tensor, bias: Tensor, fault: str = "") -> Tensor:
    splits = 4 if x.shape[1] > 512 else 1
    depth = x.shape[1] // splits * splits if fault == "remainder" else x.shape[1]
    pairs = zip(x[:, :depth].tensor_split(splits, 1), weight[:, :depth].tensor_split(splits, 1), strict=True)
    parts = torch.stack([left @ right.mT for left, right in pairs])
    return (parts + bias).sum(0) if fault == "bias" else parts.sum(0) + bias


def softplus(x: Tensor) -> Tensor:
    return torch.logaddexp(x, torch.zeros_like(x))


def softplus_with_threshold(x: Tensor, threshold: float) -> Tensor:
    return torch.where(x > threshold, x, x.exp().log1p())


def max_pool(x: Tensor) -> Tensor:
    return F.max_pool1d(x[None], 3, 2, 1)[0]


def max_pool_of_windows(x: Tensor, padding: float) -> Tensor:
    return F.pad(x, (1, 1), value=padding).unfold(1, 3, 2).amax(-1)


def tokens_at_positions(tokens: int, width: int) -> tuple[Tensor, ...]:
    """Two sequences are packed together when there are more than 64 tokens."""
    x = randn(tokens, 4, width)
    return x, torch.arange(tokens, device=x.device) % 64 + 1000


def logits_and_targets(m: int, n: int) -> tuple[Tensor, ...]:
    return 2 * randn(m, n), randint(0, n, m).masked_fill(randint(0, 16, m) == 0, IGNORED)


def router_logits(m: int, experts: int) -> tuple[Any, ...]:
    return randn(m, experts), 4


def bags(m: int, ids: int, words: int) -> tuple[Tensor, ...]:
    return randn(words, 8, dtype=F16), randint(0, words, m, ids), randn(m, ids, dtype=F16)


def channels_and_taps(channels: int, tokens: int) -> tuple[Tensor, ...]:
    return randn(channels, tokens, dtype=F16), randn(channels, 4, dtype=F16)


def feature_maps(m: int, channels: int, pixels: int, dtype: torch.dtype) -> tuple[Any, ...]:
    return randn(m, channels, pixels, dtype=dtype), randn(channels, dtype=dtype), 4


def heads_with_past(queries: int, past: int, width: int, dtype: torch.dtype = torch.bfloat16) -> tuple[Tensor, ...]:
    return tuple(randn(2, tokens, width, dtype=dtype) for tokens in (queries, queries + past, queries + past))


def optimiser_state(n: int) -> tuple[Any, ...]:
    p, g, m, root = (randn(n, dtype=F32) for _ in range(4))
    return p, g * 1e-3, m * 1e-3, (root * 1e-4).square(), 3, 1e-2


def linear_operands(m: int, n: int, k: int) -> tuple[Tensor, ...]:
    return randn(m, k, dtype=F16), randn(n, k, dtype=F16) / 16, randn(n, dtype=F16)


ROWS: Sizes = {"m": 32, "n": 256}
LONG_ROWS: Sizes = {"m": 8, "n": 2048}
MAPS: Sizes = {"m": 4, "channels": (16, 32), "pixels": 256}
f32_rows, f16_rows = partial(rows, dtype=F32), partial(rows, dtype=F16)

rotating = partial(Case, reference=rope, inputs=tokens_at_positions, sizes={"tokens": 64, "width": (64, 128)})
gating = partial(Case, reference=swiglu, inputs=partial(rows, count=2), sizes=ROWS)
scoring = partial(Case, reference=cross_entropy, inputs=logits_and_targets, sizes={"m": 64, "n": 256})
averaging = partial(scoring, reference=mean_loss)
routing = partial(Case, reference=route, inputs=router_logits, sizes={"m": 64, "experts": (64, 8)})
scanning = partial(Case, reference=cumsum, inputs=rows, sizes=LONG_ROWS)
quantising = partial(Case, reference=quantise, inputs=rows, sizes=ROWS)
bagging = partial(Case, reference=embedding_bag, inputs=bags, sizes={"m": 32, "ids": 8, "words": (32000, 50257)})
convolving = partial(Case, reference=causal_conv, inputs=channels_and_taps, sizes={"channels": 16, "tokens": 128})
grouping = partial(Case, reference=group_norm, inputs=partial(feature_maps, dtype=F32), sizes=MAPS)
narrow_grouping = partial(grouping, inputs=partial(feature_maps, dtype=torch.bfloat16))
attending = partial(
    Case, reference=attention_with_past, inputs=heads_with_past, sizes={"queries": 64, "past": 32, "width": (64,)}
)
f16_attending = partial(attending, inputs=partial(heads_with_past, dtype=F16))
stepping = partial(Case, reference=adamw, inputs=optimiser_state, sizes={"n": 4096})
projecting = partial(Case, reference=linear, inputs=linear_operands, sizes={"m": 16, "n": 64, "k": 1024})
softening = partial(Case, reference=softplus, inputs=f32_rows, sizes=ROWS)
pooling = partial(Case, reference=max_pool, inputs=f16_rows, sizes=ROWS)

CASES = [
    rotating("rope", True, in_f32(rope)),
    rotating("rope, unfused in bf16", True, rope),
    rotating("rope: frequencies in f16", False, in_f32(rope, frequency_type=F16)),
    rotating("rope: assumes consecutive positions", False, in_f32(rope_counting_from_first)),
    gating("swiglu, unfused in bf16", True, swiglu),
    gating("swiglu by exp2 in f32", True, swiglu_by_exp2, inputs=partial(f32_rows, count=2)),
    gating("swiglu: exp overflows", False, in_f32(swiglu_by_growing_exp)),
    scoring("cross-entropy, online", True, online_cross_entropy),
    scoring("cross-entropy: does not rescale", False, partial(online_cross_entropy, rescales=False)),
    averaging("mean loss", True, online_mean_loss),
    averaging("mean loss: counts ignored targets", False, partial(online_mean_loss, counts_ignored=True)),
    routing("top-k routing", True, in_f32(route_by_argmax)),
    routing("top-k routing: drops tied experts", False, in_f32(route_by_argmax, by_value=True)),
    routing("top-k routing: marks taken experts with 0", False, in_f32(route_by_argmax, taken=0.0)),
    scanning("cumsum in blocks", True, in_f32(cumsum_in_blocks)),
    scanning("cumsum in blocks, f32", True, cumsum_in_blocks, inputs=f32_rows),
    scanning("cumsum: carries in bf16", False, in_f32(cumsum_in_blocks, carry_type=torch.bfloat16)),
    quantising("int8 quantiser", True, quantise_by_reciprocal),
    quantising("int8 quantiser: rounds negatives up", False, partial(quantise_by_reciprocal, fault="adds a half")),
    quantising("int8 quantiser: scales by the signed peak", False, partial(quantise_by_reciprocal, fault="signed")),
    bagging("embedding bag", True, in_f32(embedding_bag_in_turn)),
    bagging("embedding bag: 16-bit ids", False, in_f32(embedding_bag_in_turn, id_type=torch.int16)),
    convolving("causal convolution", True, in_f32(causal_conv_by_shifts)),
    convolving("causal convolution: no halo", False, in_f32(causal_conv_without_halo)),
    grouping("group norm f32", True, group_norm_in_two_passes),
    grouping("group norm: unbiased variance", False, partial(group_norm_in_two_passes, fault="unbiased")),
    narrow_grouping("group norm bf16", True, in_f32(group_norm_in_two_passes)),
    narrow_grouping("group norm: epsilon outside", False, in_f32(group_norm_in_two_passes, fault="epsilon outside")),
    attending("flash attention, P in bf16", True, in_f32(flash_attention)),
    attending("flash attention: maximum starts at 0", False, in_f32(flash_attention, first_peak=0.0)),
    f16_attending("flash attention, P in f16", True, in_f32(flash_attention, weight_type=F16)),
    f16_attending("flash attention: P in fp8", False, in_f32(flash_attention, weight_type=torch.float8_e4m3fn)),
    stepping("adamw", True, fused_adamw),
    stepping("adamw: corrects epsilon too", False, partial(fused_adamw, fault="epsilon")),
    stepping("adamw: decays after the step", False, partial(fused_adamw, fault="decays last")),
    projecting("split-k", True, in_f32(linear_with_split_k)),
    projecting("split-k: adds the bias in each split", False, in_f32(linear_with_split_k, fault="bias")),
    projecting("split-k: drops the remainder", False, in_f32(linear_with_split_k, fault="remainder")),
    softening("softplus", True, partial(softplus_with_threshold, threshold=20)),
    softening("softplus: linear from 8", False, partial(softplus_with_threshold, threshold=8)),
    pooling("max pool", True, partial(max_pool_of_windows, padding=-math.inf)),
    pooling("max pool: pads with zeros", False, partial(max_pool_of_windows, padding=0.0)),
]
