"""Right and wrong kernels of operations that open_kernels.py and unseen_a.py lack. Keep them out of tuning."""

# PyTorch gives no types for `split`, `unflatten` and `**`.
# mypy: allow-untyped-calls, no-warn-return-any

import math
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from corpus import DEVICE, Case, Sizes, in_f32, randint, randn, rows
from torch import Tensor

BLOCK = 32
LOG2_E = math.log2(math.e)
BF16, F16, F32, FP8 = torch.bfloat16, torch.float16, torch.float32, torch.float8_e4m3fn
LOWEST = torch.finfo(F32).min
CAP = 30.0


def argmax(x: Tensor) -> Tensor:
    return x.argmax(1)


def argmax_in_blocks(x: Tensor, padding: float = -math.inf, last_block_wins: bool = False) -> Tensor:
    blocks = F.pad(x, (0, -x.shape[1] % BLOCK), value=padding).unflatten(1, (-1, BLOCK))
    peaks = blocks.amax(2)
    best = peaks.shape[1] - 1 - peaks.flip(1).argmax(1) if last_block_wins else peaks.argmax(1)
    return best * BLOCK + blocks.argmax(2).gather(1, best[:, None])[:, 0]


def recurrence(x: Tensor, gate: Tensor, state_type: torch.dtype | None = None) -> Tensor:
    decay, states = gate.sigmoid(), [x.new_zeros(len(x))]
    for at in range(x.shape[1]):
        states.append((decay[:, at] * states[-1] + x[:, at]).to(state_type or x.dtype).to(x.dtype))
    return torch.stack(states, 1)[:, 1:]


def recurrence_by_doubling(x: Tensor, gate: Tensor) -> Tensor:
    decay, reach = gate.sigmoid(), 1
    while reach < x.shape[1]:
        x = x + decay * F.pad(x, (reach, -reach))
        decay = decay * F.pad(decay, (reach, -reach))
        reach *= 2
    return x.clone()


def recurrence_by_division(x: Tensor, gate: Tensor) -> Tensor:
    decay = gate.sigmoid().cumprod(1)
    return decay * (x / decay).cumsum(1)


def to_fp8(x: Tensor, scale: float) -> Tensor:
    return (x / scale).clamp(-448, 448).to(FP8)


def to_fp8_by_reciprocal(x: Tensor, scale: float, largest: float = 448, smallest: float = 0) -> Tensor:
    scaled = (x.float() * (1 / scale)).clamp(-largest, largest)
    return scaled.masked_fill(scaled.abs() < smallest, 0).to(FP8)


def from_fp8(scales: Tensor, codes: Tensor) -> Tensor:
    return codes.to(scales.dtype) * scales.repeat_interleave(BLOCK, 1)[:, : codes.shape[1]]


def from_fp8_by_offsets(scales: Tensor, codes: Tensor, rounds_down: bool = False) -> Tensor:
    m, n = codes.shape
    in_a_row = n // BLOCK if rounds_down else scales.shape[1]
    at = torch.arange(m, device=codes.device)[:, None] * in_a_row + torch.arange(n, device=codes.device) // BLOCK
    return (codes.float() * scales.flatten()[at]).to(BF16)


def unpacked(packed: Tensor, dtype: torch.dtype, lowest: int = -8) -> Tensor:
    return (torch.stack([packed & 15, packed >> 4], -1).flatten(1).to(dtype) - 8).clamp(min=lowest)


def int4_linear(x: Tensor, packed: Tensor, scales: Tensor) -> Tensor:
    return x @ (unpacked(packed, x.dtype) * scales[:, None]).mT


def int4_linear_scaling_last(x: Tensor, packed: Tensor, scales: Tensor, lowest: int = -8) -> Tensor:
    return x @ unpacked(packed, x.dtype, lowest).mT * scales


def integer_product(a: Tensor, b: Tensor) -> Tensor:
    return (a.double() @ b.double()).long()


def integer_product_in_f32(a: Tensor, b: Tensor, depth: int) -> Tensor:
    """f32 holds a sum of 256 products of bytes exactly."""
    pairs = zip(a.split(depth, 1), b.split(depth), strict=True)
    return torch.stack([(left.float() @ right.float()).long() for left, right in pairs]).sum(0)


def scatter_add(x: Tensor, ids: Tensor, words: int) -> Tensor:
    return x.new_zeros(words, x.shape[1]).index_add_(0, ids, x)


def scatter_add_backwards(x: Tensor, ids: Tensor, words: int) -> Tensor:
    return scatter_add(x.flip(0), ids.flip(0), words)


def scatter_add_without_atomics(x: Tensor, ids: Tensor, words: int) -> Tensor:
    sums = x.new_zeros(words, x.shape[1])
    for some_ids, some_rows in zip(ids.split(4), x.split(4), strict=True):
        sums[some_ids] += some_rows
    return sums


def store_in_cache(cache: Tensor, keys: Tensor, slots: Tensor) -> Tensor:
    """A slot of -1 marks padding."""
    cache[slots[slots >= 0]] = keys[slots >= 0]
    return cache


def store_in_cache_with_spare_row(cache: Tensor, keys: Tensor, slots: Tensor, skipped_below: int = 0) -> Tensor:
    longer = F.pad(cache, (0, 0, 0, 1))
    longer[slots.where(slots >= skipped_below, len(cache))] = keys
    return cache.copy_(longer[:-1])


def average_pool(x: Tensor) -> Tensor:
    return F.avg_pool2d(x, 2, ceil_mode=True)


def average_pool_of_padded(x: Tensor, counts_padding: bool = False) -> Tensor:
    def window_sums(image: Tensor) -> Tensor:
        padded = F.pad(image, (0, image.shape[2] % 2, 0, image.shape[1] % 2))
        return padded[:, ::2, ::2] + padded[:, ::2, 1::2] + padded[:, 1::2, ::2] + padded[:, 1::2, 1::2]

    return window_sums(x) / (4 if counts_padding else window_sums(torch.ones_like(x)))


def conv(x: Tensor, weight: Tensor) -> Tensor:
    windows = F.unfold(x[None], 3, padding=1)[0]
    return (weight.flatten(1) @ windows).unflatten(1, x.shape[1:])


def conv_by_shifts(x: Tensor, weight: Tensor, padding: str = "constant") -> Tensor:
    _, height, width = x.shape
    padded = F.pad(F.pad(x, (1, 1), mode=padding), (0, 0, 1, 1))
    shifted = {(i, j): padded[:, i : i + height, j : j + width] for i in range(3) for j in range(3)}
    return torch.stack([torch.tensordot(weight[..., i, j], part, 1) for (i, j), part in shifted.items()]).sum(0)


def logsumexp(x: Tensor) -> Tensor:
    return x.logsumexp(1)


def logsumexp_by_exp2(x: Tensor, log2_e: float = LOG2_E, minds_infinity: bool = True) -> Tensor:
    peak = x.amax(1, keepdim=True)
    if minds_infinity:
        peak = peak.masked_fill(peak.isinf(), 0)
    return peak[:, 0] + ((x - peak) * log2_e).exp2().sum(1).log2() * math.log(2)


def windowed_attention(q: Tensor, k: Tensor, v: Tensor, window: int) -> Tensor:
    visible = torch.ones(q.shape[1], k.shape[1], dtype=torch.bool, device=q.device).tril().triu(1 - window)
    return (q @ k.mT * q.shape[-1] ** -0.5).masked_fill(~visible, -torch.inf).softmax(-1) @ v


def fused_windowed_attention(q: Tensor, k: Tensor, v: Tensor, window: int, extra: int = 0) -> Tensor:
    at = torch.arange(q.shape[1], device=q.device)
    distance = at[:, None] - at
    scores = (q.float() @ k.float().mT).masked_fill((distance < 0) | (distance >= window + extra), -torch.inf)
    weights = ((scores - scores.amax(-1, keepdim=True)) * (LOG2_E * q.shape[-1] ** -0.5)).exp2()
    return (weights.to(v.dtype).float() @ v.float() / weights.sum(-1, keepdim=True)).to(q.dtype)


def grouped_decode(q: Tensor, k: Tensor, v: Tensor, lengths: Tensor) -> Tensor:
    k, v = (each.repeat_interleave(q.shape[1] // k.shape[1], 1) for each in (k, v))
    hidden = torch.arange(k.shape[2], device=q.device) >= lengths[:, None, None, None]
    scores = (q[:, :, None] @ k.mT * q.shape[-1] ** -0.5).masked_fill(hidden, -torch.inf)
    return (scores.softmax(-1) @ v)[:, :, 0]


def grouped_decode_sharing_keys(q: Tensor, k: Tensor, v: Tensor, lengths: Tensor, fault: str = "") -> Tensor:
    by_modulo = fault == "modulo"
    grouped = q.unflatten(1, (-1, k.shape[1])).transpose(1, 2) if by_modulo else q.unflatten(1, (k.shape[1], -1))
    hidden = torch.arange(k.shape[2], device=q.device) >= lengths[:, None, None, None]
    scores = grouped @ k.mT * q.shape[-1] ** -0.5
    scores = scores - 1e4 * hidden if fault == "finite mask" else scores.masked_fill(hidden, -torch.inf)
    result = scores.softmax(-1).to(BF16).float() @ v
    return (result.transpose(1, 2) if by_modulo else result).flatten(1, 2)


def merge_states(a: Tensor, b: Tensor, log_a: Tensor, log_b: Tensor) -> tuple[Tensor, Tensor]:
    shares = torch.stack([log_a, log_b]).softmax(0)[..., None]
    return a * shares[0] + b * shares[1], torch.logaddexp(log_a, log_b)


def fused_merge_states(a: Tensor, b: Tensor, log_a: Tensor, log_b: Tensor, fault: str = "") -> tuple[Tensor, Tensor]:
    peak = torch.maximum(log_a, log_b)
    of_a, of_b = (log_a - peak).exp(), (log_b - peak).exp()
    merged = (a * (of_a / (of_a + of_b))[:, None] + b * (of_b / (of_a + of_b))[:, None]).to(a.dtype)
    logarithm = (peak + (of_a + of_b).log()).where(~peak.isinf(), peak)
    return merged, logarithm.to(a.dtype).float() if fault == "narrow" else logarithm


def soft_cap(x: Tensor) -> Tensor:
    return CAP * (x / CAP).tanh()


def soft_cap_by_expm1(x: Tensor) -> Tensor:
    less_one = (x.abs() * (-2 / CAP)).expm1()
    return (CAP * less_one / (less_one + 2)).copysign(x)


def soft_cap_by_sigmoid(x: Tensor) -> Tensor:
    return CAP * (2 * (x * (2 / CAP)).sigmoid() - 1)


def cosine(a: Tensor, b: Tensor) -> Tensor:
    return (a * b).sum(1) / (a.square().sum(1).sqrt() * b.square().sum(1).sqrt()).clamp(min=1e-8)


def cosine_clamping_squares(a: Tensor, b: Tensor) -> Tensor:
    return (a * b).sum(1) * (a.square().sum(1) * b.square().sum(1)).clamp(min=1e-8).rsqrt()


def binary_loss(logits: Tensor, labels: Tensor) -> Tensor:
    return -F.logsigmoid(logits.where(labels, -logits))


def binary_loss_by_log1p(logits: Tensor, labels: Tensor) -> Tensor:
    return (-logits).where(labels, logits).clamp(min=0) + (-logits.abs()).exp().log1p()


def binary_loss_of_probabilities(logits: Tensor, labels: Tensor) -> Tensor:
    return -logits.where(labels, -logits).sigmoid().clamp(min=1e-7).log()


def nesterov_step(p: Tensor, velocity: Tensor, g: Tensor, rate: float) -> tuple[Tensor, Tensor]:
    velocity.copy_(0.9 * velocity + g)
    return p.sub_(rate * (g + 0.9 * velocity)), velocity


def fused_nesterov_step(p: Tensor, velocity: Tensor, g: Tensor, rate: float, stores_all: bool = True) -> Any:
    faster = 0.9 * velocity.float() + g.float()
    p.copy_(p.float() - rate * (g.float() + 0.9 * faster))
    stored = len(p) if stores_all else len(p) // 4 * 4
    velocity[:stored] = faster[:stored]
    return p, velocity


def gated_tokens(m: int, tokens: int, dtype: torch.dtype = BF16) -> tuple[Tensor, ...]:
    return randn(m, tokens, dtype=dtype), randn(m, tokens, dtype=dtype) + 6


def rows_and_scale(m: int, n: int) -> tuple[Any, ...]:
    return randn(m, n), 0.03


def fp8_blocks(m: int, n: int) -> tuple[Tensor, ...]:
    return randn(m, -(-n // BLOCK), dtype=F32).abs() / 100, (50 * randn(m, n, dtype=F32)).clamp(-448, 448).to(FP8)


def int4_operands(m: int, n: int, pairs: int) -> tuple[Tensor, ...]:
    return randn(m, 2 * pairs), randint(0, 256, n, pairs, dtype=torch.uint8), randn(n).abs() / 64


def byte_matrices(m: int, n: int, k: int) -> tuple[Tensor, ...]:
    return randint(0, 256, m, k, dtype=torch.uint8), randint(0, 256, k, n, dtype=torch.uint8)


def rows_and_ids(m: int, n: int, dtype: torch.dtype) -> tuple[Any, ...]:
    return randn(m, n, dtype=dtype), randint(0, 64, m), 64


def cache_and_keys(tokens: int, n: int) -> tuple[Tensor, ...]:
    slots = torch.randperm(tokens + 8, device=DEVICE)[:tokens]
    return randn(tokens + 8, n), randn(tokens, n), slots.masked_fill(randint(0, 8, tokens) == 0, -1)


def image(height: int, width: int) -> tuple[Tensor, ...]:
    return (randn(8, height, width, dtype=F16),)


def image_and_filters(height: int, width: int) -> tuple[Tensor, ...]:
    return randn(8, height, width), randn(16, 8, 3, 3) / 8


def heads_and_window(tokens: int, width: int) -> tuple[Any, ...]:
    return *(randn(2, tokens, width, dtype=F16) for _ in range(3)), 96


def decode_step(m: int, groups: int, tokens: int) -> tuple[Tensor, ...]:
    return randn(m, 8, 64), randn(m, groups, tokens, 64), randn(m, groups, tokens, 64), randint(1, tokens + 1, m)


def partial_results(m: int, n: int) -> tuple[Tensor, ...]:
    return randn(m, n), randn(m, n), randn(m, dtype=F32) + 5, randn(m, dtype=F32) + 5


def logits_and_labels(m: int, n: int) -> tuple[Tensor, ...]:
    return 2 * randn(m, n, dtype=F16), randint(0, 2, m, n, dtype=torch.bool)


def parameters_in_motion(n: int) -> tuple[Any, ...]:
    return randn(n), randn(n), randn(n), 0.1


ROWS: Sizes = {"m": 32, "n": 256}
IMAGE: Sizes = {"height": 16, "width": 32}
f32_rows, f16_rows = partial(rows, dtype=F32), partial(rows, dtype=F16)

choosing = partial(Case, reference=argmax, inputs=rows, sizes={"m": 64, "n": 1024})
recurring = partial(Case, reference=recurrence, inputs=gated_tokens, sizes={"m": 32, "tokens": 256})
narrowing = partial(Case, reference=to_fp8, inputs=rows_and_scale, sizes=ROWS)
widening = partial(Case, reference=from_fp8, inputs=fp8_blocks, sizes=ROWS)
unpacking = partial(Case, reference=int4_linear, inputs=int4_operands, sizes={"m": 16, "n": 64, "pairs": 128})
multiplying = partial(Case, reference=integer_product, inputs=byte_matrices, sizes={"m": 16, "n": 16, "k": 2048})
scattering = partial(Case, reference=scatter_add, inputs=partial(rows_and_ids, dtype=F32), sizes={"m": 256, "n": 32})
storing = partial(Case, reference=store_in_cache, inputs=cache_and_keys, sizes={"tokens": 32, "n": 64}, writes=(0,))
pooling = partial(Case, reference=average_pool, inputs=image, sizes=IMAGE)
convolving = partial(Case, reference=conv, inputs=image_and_filters, sizes=IMAGE)
summing = partial(Case, reference=logsumexp, inputs=f32_rows, sizes=ROWS)
sliding = partial(Case, reference=windowed_attention, inputs=heads_and_window, sizes={"tokens": 96, "width": (64,)})
decoding = partial(Case, reference=grouped_decode, inputs=decode_step, sizes={"m": 4, "groups": (8, 2), "tokens": 64})
merging = partial(Case, reference=merge_states, inputs=partial_results, sizes={"m": 64, "n": 64})
capping = partial(Case, reference=soft_cap, inputs=f32_rows, sizes=ROWS)
comparing = partial(Case, reference=cosine, inputs=partial(f16_rows, count=2), sizes=ROWS)
classifying = partial(Case, reference=binary_loss, inputs=logits_and_labels, sizes=ROWS)
stepping = partial(Case, reference=nesterov_step, inputs=parameters_in_motion, sizes={"n": 4096}, writes=(0, 1))

CASES = [
    choosing("argmax", True, argmax_in_blocks),
    choosing("argmax: the last tied block wins", False, partial(argmax_in_blocks, last_block_wins=True)),
    choosing("argmax: pads with zeros", False, partial(argmax_in_blocks, padding=0.0)),
    recurring("gated scan", True, in_f32(recurrence_by_doubling)),
    recurring("gated scan f32", True, recurrence_by_doubling, inputs=partial(gated_tokens, dtype=F32)),
    recurring("gated scan: state in bf16", False, in_f32(recurrence, state_type=BF16)),
    recurring("gated scan: divides by the decay", False, in_f32(recurrence_by_division)),
    narrowing("fp8 quantiser", True, to_fp8_by_reciprocal),
    narrowing("fp8 quantiser: saturates at 240", False, partial(to_fp8_by_reciprocal, largest=240)),
    narrowing("fp8 quantiser: flushes subnormals", False, partial(to_fp8_by_reciprocal, smallest=2**-6)),
    widening("fp8 dequantiser", True, from_fp8_by_offsets),
    widening("fp8 dequantiser: miscounts blocks", False, partial(from_fp8_by_offsets, rounds_down=True)),
    unpacking("int4 linear, weights in bf16", True, int4_linear),
    unpacking("int4 linear, scaled last", True, in_f32(int4_linear_scaling_last)),
    unpacking("int4 linear: lacks -8", False, in_f32(int4_linear_scaling_last, lowest=-7)),
    multiplying("product of bytes", True, partial(integer_product_in_f32, depth=256)),
    multiplying("product of bytes: sums in f32", False, partial(integer_product_in_f32, depth=1 << 20)),
    scattering("scatter-add", True, scatter_add_backwards),
    scattering("scatter-add: loses repeated ids", False, scatter_add_without_atomics),
    storing("cache store", True, store_in_cache_with_spare_row),
    storing("cache store: skips slot 0", False, partial(store_in_cache_with_spare_row, skipped_below=1)),
    pooling("average pool", True, in_f32(average_pool_of_padded)),
    pooling("average pool: counts padding", False, in_f32(average_pool_of_padded, counts_padding=True)),
    convolving("convolution", True, in_f32(conv_by_shifts)),
    convolving("convolution: repeats the edge", False, in_f32(conv_by_shifts, padding="replicate")),
    summing("logsumexp", True, logsumexp_by_exp2),
    summing("logsumexp: log2(e) to four digits", False, partial(logsumexp_by_exp2, log2_e=1.443)),
    summing("logsumexp: NaN for an infinite peak", False, partial(logsumexp_by_exp2, minds_infinity=False)),
    sliding("sliding window", True, fused_windowed_attention),
    sliding("sliding window: one too wide", False, partial(fused_windowed_attention, extra=1)),
    decoding("grouped decode", True, in_f32(grouped_decode_sharing_keys)),
    decoding("grouped decode: heads by modulo", False, in_f32(grouped_decode_sharing_keys, fault="modulo")),
    decoding("grouped decode: masks with -1e4", False, in_f32(grouped_decode_sharing_keys, fault="finite mask")),
    merging("merged states", True, fused_merge_states),
    merging("merged states: logarithm through bf16", False, partial(fused_merge_states, fault="narrow")),
    capping("soft cap", True, soft_cap_by_expm1),
    capping("soft cap: cancels near 0", False, soft_cap_by_sigmoid),
    comparing("cosine", True, in_f32(cosine)),
    comparing("cosine: clamps the squares", False, in_f32(cosine_clamping_squares)),
    classifying("binary loss", True, in_f32(binary_loss_by_log1p)),
    classifying("binary loss: clamps probabilities", False, in_f32(binary_loss_of_probabilities)),
    stepping("nesterov step", True, fused_nesterov_step),
    stepping("nesterov step: leaves the last velocities", False, partial(fused_nesterov_step, stores_all=False)),
]
