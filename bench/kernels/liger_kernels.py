"""Liger's Triton kernels, forward and backward, against their formulas. They need liger-kernel and DEVICE=cuda."""

import importlib
import itertools
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from corpus import Case, Sizes, randint, randn, rows
from torch import Tensor

liger: Any = importlib.import_module("liger_kernel.transformers.functional")

EPSILON = 1e-6
GROUPS = 4
SOFT_CAP = 30.0


def normalised(x: Tensor) -> Tensor:
    return x * (x.square().mean(-1, keepdim=True) + EPSILON).rsqrt()


def add_rms_norm(x: Tensor, residual: Tensor, weight: Tensor) -> tuple[Tensor, Tensor]:
    return normalised(x + residual) * weight, x + residual


def poly_norm(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    return weight[0] * normalised(x**3) + weight[1] * normalised(x**2) + weight[2] * normalised(x) + bias


def rope(q: Tensor, k: Tensor, cos: Tensor, sin: Tensor) -> tuple[Tensor, ...]:
    """Like the kernel, it reads the first half of each table."""
    cos, sin = cos.chunk(2, -1)[0], sin.chunk(2, -1)[0]
    halves = (each.chunk(2, -1) for each in (q, k))
    return tuple(torch.cat([a * cos - b * sin, b * cos + a * sin], -1) for a, b in halves)


def sparsemax(x: Tensor) -> Tensor:
    ranks = torch.arange(1, x.shape[-1] + 1, device=x.device)
    thresholds = (x.sort(descending=True).values.cumsum(-1) - 1) / ranks
    return (x - thresholds.amax(-1, keepdim=True)).relu()


def jensen_shannon(log_q: Tensor, log_p: Tensor) -> Tensor:
    log_mean = ((log_p.exp() + log_q.exp()) / 2).log()
    return (log_p.exp() * (log_p - log_mean) + log_q.exp() * (log_q - log_mean)).sum() / (2 * len(log_q))


def on_copies(kernel: Callable[..., Any]) -> Callable[..., Any]:
    """For a kernel that is documented to work in the memory of its inputs."""
    return lambda *arguments: kernel(*(each.clone() for each in arguments))


def with_vectors(m: int, n: int, dtype: torch.dtype, matrices: int = 1, vectors: int = 1) -> tuple[Tensor, ...]:
    return *rows(m, n, dtype, matrices), *(randn(n, dtype=dtype) for _ in range(vectors))


def channels(m: int, width: int, n: int, dtype: torch.dtype) -> tuple[Tensor, ...]:
    count = GROUPS * width
    return randn(m, count, n, dtype=dtype), randn(count, dtype=dtype), randn(count, dtype=dtype)


def dyt_inputs(m: int, n: int, dtype: torch.dtype) -> tuple[Tensor, ...]:
    return randn(m, n, dtype=dtype), randn(1, dtype=dtype), randn(n, dtype=dtype), randn(n, dtype=dtype)


def poly_inputs(m: int, n: int, dtype: torch.dtype) -> tuple[Tensor, ...]:
    return randn(m, n, dtype=dtype), randn(3, dtype=dtype), randn(1, dtype=dtype)[0]


def heads(tokens: int, count: int, dtype: torch.dtype) -> tuple[Tensor, ...]:
    angles = 4 * randn(1, tokens, 32, dtype=torch.float32).repeat(1, 1, 2)
    q, k = (randn(2, count, tokens, 64, dtype=dtype) for _ in range(2))
    return q, k, angles.cos().to(dtype), angles.sin().to(dtype)


def labelled(m: int, n: int, dtype: torch.dtype) -> tuple[Tensor, ...]:
    return randn(m, n, dtype=dtype), randint(0, n, m)


def hidden_and_head(m: int, n: int, dtype: torch.dtype) -> tuple[Tensor, ...]:
    return randn(m, 64, dtype=dtype), randn(n, 64, dtype=dtype) / 8, randint(0, n, m)


def distributions(m: int, n: int, dtype: torch.dtype, in_logs: tuple[bool, bool]) -> tuple[Tensor, ...]:
    logs = (randn(m, n, dtype=torch.float32).log_softmax(-1) for _ in in_logs)
    return tuple((each if is_log else each.exp()).to(dtype) for each, is_log in zip(logs, in_logs, strict=True))


# The inputs of a divergence must stay distributions.
AS_GIVEN: dict[str, Any] = {"options": {"fixed": (0, 1)}}
# Real faults, which are left out so that the other checks run. `tl.maximum` drops a NaN.
SWALLOWS_NAN: dict[str, Any] = {"options": {"skip": ("nan", "nan_last")}}
# The variance is the mean square less the squared mean, which cancels far from zero.
CANCELS: dict[str, Any] = {"options": {"skip": ("above", "below")}}
ROWS: Sizes = {"m": 16, "n": 256}
KERNELS: list[tuple[str, Callable[..., Any], Callable[..., Any], Callable[..., Any], dict[str, Any]]] = [
    ("softmax", liger.liger_softmax, partial(torch.softmax, dim=-1), rows, {}),
    ("sparsemax", liger.liger_sparsemax, sparsemax, rows, SWALLOWS_NAN),
    ("relu_squared", liger.liger_relu_squared, lambda x: x.relu().square(), rows, SWALLOWS_NAN),
    ("swiglu", on_copies(liger.liger_swiglu), lambda a, b: F.silu(a) * b, partial(rows, count=2), {}),
    (
        "geglu",
        on_copies(liger.liger_geglu),
        lambda a, b: F.gelu(a, approximate="tanh") * b,
        partial(rows, count=2),
        {},
    ),
    ("rms_norm", partial(liger.liger_rms_norm, eps=EPSILON), lambda x, w: normalised(x) * w, with_vectors, {}),
    (
        "rms_norm as in Gemma",
        partial(liger.liger_rms_norm, eps=EPSILON, offset=1.0, casting_mode="gemma"),
        lambda x, w: normalised(x) * (1 + w),
        with_vectors,
        {},
    ),
    (
        "fused_add_rms_norm",
        partial(liger.liger_fused_add_rms_norm, eps=EPSILON),
        add_rms_norm,
        partial(with_vectors, matrices=2),
        {},
    ),
    (
        "layer_norm",
        partial(liger.liger_layer_norm, eps=EPSILON),
        lambda x, w, b: F.layer_norm(x, w.shape, w, b, EPSILON),
        partial(with_vectors, vectors=2),
        {},
    ),
    (
        "group_norm",
        lambda x, w, b: liger.liger_group_norm(x, w, b, len(w), GROUPS, EPSILON),
        lambda x, w, b: F.group_norm(x, GROUPS, w, b, EPSILON),
        channels,
        {"sizes": {"m": 4, "width": (4, 3), "n": 64}, **CANCELS},
    ),
    ("poly_norm", liger.liger_poly_norm, poly_norm, poly_inputs, {}),
    ("dyt", liger.liger_dyt, lambda x, alpha, gamma, beta: (alpha * x).tanh() * gamma + beta, dyt_inputs, {}),
    ("rope", on_copies(liger.liger_rope), rope, heads, {"sizes": {"tokens": 16, "count": (4, 3)}}),
    ("cross_entropy", on_copies(liger.liger_cross_entropy), F.cross_entropy, labelled, {}),
    (
        "cross_entropy, smoothed and capped",
        on_copies(partial(liger.liger_cross_entropy, label_smoothing=0.1, softcap=SOFT_CAP, reduction="none")),
        lambda x, t: F.cross_entropy(SOFT_CAP * (x / SOFT_CAP).tanh(), t, label_smoothing=0.1, reduction="none"),
        labelled,
        {},
    ),
    (
        "fused_linear_cross_entropy",
        liger.liger_fused_linear_cross_entropy,
        lambda x, head, t: F.cross_entropy(x @ head.T, t),
        hidden_and_head,
        {},
    ),
    (
        "kl_div",
        partial(liger.liger_kl_div, reduction="batchmean"),
        lambda x, target: F.kl_div(x, target.detach(), reduction="batchmean"),
        partial(distributions, in_logs=(True, False)),
        AS_GIVEN,
    ),
    ("jsd", liger.liger_jsd, jensen_shannon, partial(distributions, in_logs=(True, True)), AS_GIVEN),
    (
        "tvd",
        partial(liger.liger_tvd, reduction="batchmean"),
        lambda p, q: (p - q).abs().sum() / (2 * len(p)),
        partial(distributions, in_logs=(False, False)),
        AS_GIVEN,
    ),
]

CASES = [
    Case(f"{name} {dtype}", True, kernel, reference, partial(inputs, dtype=dtype), **{"sizes": ROWS, **more})
    for (name, kernel, reference, inputs, more), dtype in itertools.product(KERNELS, (torch.bfloat16, torch.float32))
]
