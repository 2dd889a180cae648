"""The parts from which each case builds its model."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
from decoder import NORM_EPS, ROPE_BASE
from engine import WIDTH, Array, Engine

Block = Callable[[Engine, Array], Array]
Norm = Callable[[Engine, str, Array], Array]
Attend = Callable[[Array, Array, Array], Array]

LAYERS = 4
VOCABULARY = 384


def sigmoid(x: Array) -> Array:
    return np.asarray(1 / (1 + np.exp(-x)))


def silu(x: Array) -> Array:
    return x * sigmoid(x)


def normalise(x: Array, eps: float = NORM_EPS) -> Array:
    return np.asarray(x / np.sqrt(np.mean(x * x, -1, keepdims=True) + eps))


def rms_norm(engine: Engine, site: str, x: Array) -> Array:
    return engine.store(site, normalise(x) * engine.norm_gain(site, x.shape[1]))


def rotate(x: Array) -> Array:
    """A half-split rotary embedding of [token, head, channel]."""
    half = x.shape[-1] // 2
    angles = np.arange(len(x))[:, None, None] * ROPE_BASE ** (-np.arange(half) / half)
    cos, sin = np.cos(angles).astype(np.float32), np.sin(angles).astype(np.float32)
    return np.concatenate([x[..., :half] * cos - x[..., half:] * sin, x[..., half:] * cos + x[..., :half] * sin], -1)


def causal_mask(tokens: int, window: int | None = None) -> Array:
    """Which keys each query sees. The window counts the query's own token."""
    mask = np.tri(tokens, dtype=bool)
    return mask if window is None else mask & ~np.tri(tokens, k=-window, dtype=bool)


def masked_attention(engine: Engine, q: Array, k: Array, v: Array, mask: Array) -> tuple[Array, Array]:
    """Attention over [token, head, channel]. Returns the output and the natural log of each softmax sum."""
    group = q.shape[1] // k.shape[1]
    scores = q.transpose(1, 0, 2) @ k.repeat(group, 1).transpose(1, 2, 0) * q.shape[2] ** -0.5
    scores = np.where(mask, scores, -np.inf)
    peak = scores.max(-1, keepdims=True)
    shares = np.exp(scores - peak)
    total = shares.sum(-1, keepdims=True)
    output = engine.round(shares) @ v.repeat(group, 1).transpose(1, 0, 2) / total
    return output.transpose(1, 0, 2), (peak + np.log(total)).transpose(1, 0, 2)


def attention_block(engine: Engine, x: Array, attend: Attend | None = None, heads: int = 8, size: int = 32) -> Array:
    tokens, kv_width = len(x), heads // 4 * size
    q = engine.linear("q_proj", x, heads * size, 1.3)
    k = engine.linear("k_proj", x, kv_width, 1.3)
    v = engine.linear("v_proj", x, kv_width).reshape(tokens, -1, size)
    q = engine.store("q_rope", rotate(q.reshape(tokens, -1, size)))
    k = engine.store("k_rope", rotate(k.reshape(tokens, -1, size)))
    output = attend(q, k, v) if attend else masked_attention(engine, q, k, v, causal_mask(tokens))[0]
    return engine.linear("o_proj", engine.store("attention", output.reshape(tokens, -1)), WIDTH, engine.update_gain())


def mlp_block(engine: Engine, x: Array, inner: int = 512) -> Array:
    gate, up = np.hsplit(engine.linear("gate_up_proj", x, 2 * inner), 2)
    return engine.linear("down_proj", engine.store("swiglu", silu(gate) * up), WIDTH, engine.update_gain())


def top_k(scores: Array, count: int) -> Array:
    return np.argsort(-scores, 1, kind="stable")[:, :count]


def chosen_shares(scores: Array, chosen: Array) -> Array:
    shares = np.take_along_axis(scores, chosen, 1)
    return np.asarray(shares / shares.sum(1, keepdims=True))


def run_experts(engine: Engine, x: Array, chosen: Array, shares: Array, experts: int, inner: int = 32) -> Array:
    """The weighted sum of the chosen experts' outputs, not yet rounded."""
    matmul = engine.kernels.get("experts", engine.matmul)
    first = engine.matrix("experts.gate_up", experts, WIDTH, 2 * inner)
    second = engine.matrix("experts.down", experts, inner, WIDTH, gain=engine.update_gain())
    output = np.zeros_like(x)
    for expert in np.unique(chosen):
        rows, slots = np.nonzero(chosen == expert)
        gate, up = np.hsplit(matmul(x[rows], first[expert]), 2)
        output[rows] += shares[rows, slots, None] * matmul(engine.round(silu(gate) * up), second[expert])
    return output


def causal_convolution(x: Array, taps: Array) -> Array:
    """A depthwise convolution along the tokens, from an empty history."""
    padded = np.concatenate([np.zeros((len(taps) - 1, x.shape[1]), np.float32), x])
    return np.asarray(np.sum([tap * padded[start : start + len(x)] for start, tap in enumerate(taps)], 0))


def scan(x: Array, b: Array, c: Array, log_decay: Array, state: Array | None = None) -> tuple[Array, Array]:
    """A state-space recurrence over [token, head, channel]. Returns the output and the last state."""
    state = np.zeros((*x.shape[1:], b.shape[1]), np.float32) if state is None else state
    output = np.empty_like(x)
    for token in range(len(x)):
        state = np.exp(log_decay[token])[:, None, None] * state + x[token][..., None] * b[token]
        output[token] = state @ c[token]
    return output, state


def state_space_block(
    engine: Engine,
    x: Array,
    convolve: Callable[[Array, Array], Array] = causal_convolution,
    recur: Callable[[Array, Array, Array, Array], Array] = lambda *inputs: scan(*inputs)[0],
) -> Array:
    """A block in the style of Mamba-2."""
    heads, state_size, rng = 8, 16, engine.random("decay")
    projected = engine.linear("in_proj", x, 2 * WIDTH + 2 * state_size + heads)
    gate, mixed, steps = np.hsplit(projected, [WIDTH, 2 * WIDTH + 2 * state_size])
    mixed = engine.store("conv", silu(convolve(mixed, engine.matrix("conv", 4, mixed.shape[1]))))
    values, b, c = np.hsplit(mixed, [WIDTH, WIDTH + state_size])
    steps = np.logaddexp(0, steps + rng.uniform(-5, -2, heads).astype(np.float32))
    log_decay = -steps * rng.uniform(0.3, 4, heads).astype(np.float32)
    output = recur(values.reshape(len(x), heads, -1) * steps[..., None], b, c, log_decay)
    output = engine.store("scan", output.reshape(len(x), -1) + values)
    return engine.linear("out_proj", rms_norm(engine, "gated_norm", output * silu(gate)), WIDTH, engine.update_gain())


def embed(engine: Engine, tokens: int, size: float = 0.05) -> Array:
    table = engine.matrix("embedding", VOCABULARY, WIDTH, gain=size * VOCABULARY**0.5)
    return engine.store("embedding", table[engine.random("prompt").integers(VOCABULARY, size=tokens)])


def add(engine: Engine, site: str, total: Array) -> Array:
    return engine.store(site, total)


def decoder(
    engine: Engine,
    tokens: int = 48,
    mixer: Block = attention_block,
    feed_forward: Block = mlp_block,
    norm: Norm = rms_norm,
    residual: Norm = add,
    embedding_size: float = 0.05,
) -> None:
    """A pre-norm decoder, of which a case replaces one part."""
    x = embed(engine, tokens, embedding_size)
    for layer in range(LAYERS):
        engine.layer = layer
        x = residual(engine, "mixer_residual", x + mixer(engine, norm(engine, "mixer_norm", x)))
        x = residual(engine, "mlp_residual", x + feed_forward(engine, norm(engine, "mlp_norm", x)))
    engine.layer = None
    engine.linear("logits", norm(engine, "final_norm", x), VOCABULARY, 2.5)
