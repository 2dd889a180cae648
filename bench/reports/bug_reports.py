"""Bugs modelled on public reports. Each function runs a model on an engine, with the bug if the engine has it.

The models have random weights, and are far smaller than those of the reports. The reports were read as excerpts, and
none of their code was run.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import blocks
import numpy as np
from decoder import NORM_EPS, round_to
from engine import WIDTH, Array, Engine, block_maxima, fp8_round_trip, quantise_fp8, spread
from ml_dtypes import bfloat16, float4_e2m1fn, float8_e4m3fn, float8_e4m3fnuz

E4M3FNUZ_MAX = 240
E2M1_MAX = 6


@dataclass(frozen=True)
class Report:
    """`pattern` is the nearest that kernelscope has, or None if there is no bug.

    `wanted` is what a useful explanation would say. Both are model-labelled. `quantised` says that the run
    quantises something that the reference does not.
    """

    model: Callable[[Engine], None]
    precision: str
    pattern: str | None
    wanted: str | None = None
    reference_precision: str = "f32"
    quantised: bool = False


def merge_log_base(engine: Engine) -> None:
    """https://github.com/sgl-project/sglang/pull/35045

    New tokens attend to a cached prefix and to each other in two calls. The calls give their
    softmax sums as base-2 logarithms, and the merge takes them for natural ones.
    """
    prefix, tokens = 448, 496

    def attend(q: Array, k: Array, v: Array) -> Array:
        output, _ = blocks.masked_attention(engine, q, k, v, blocks.causal_mask(tokens))
        if engine.reference:
            return output
        new = slice(prefix, None)
        cached, cached_log = blocks.masked_attention(engine, q[new], k[:prefix], v[:prefix], np.array(True))
        recent, recent_log = blocks.masked_attention(
            engine, q[new], k[new], v[new], blocks.causal_mask(tokens - prefix)
        )
        share = blocks.sigmoid((recent_log - cached_log) / (np.log(2) if engine.bug else 1))
        output[new] = share * engine.round(recent) + (1 - share) * engine.round(cached)
        return output

    engine.traced_rows = slice(prefix, None)
    blocks.decoder(engine, tokens, partial(blocks.attention_block, attend=attend))


def block_scales_transposed(engine: Engine) -> None:
    """https://github.com/vllm-project/vllm/pull/47116

    The loader transposes the grid of fp8 weight scales. The output projection works out its block
    sizes from that grid's shape, so its weights get the scales of other blocks.
    """

    def projection(x: Array, weight: Array) -> Array:
        x = x if engine.reference else fp8_round_trip(x, 1, 128)
        return engine.matmul(x, fp8_round_trip(weight, 128, 128))

    def output_projection(x: Array, weight: Array) -> Array:
        codes, scales = quantise_fp8(weight, 128, 128)
        return engine.matmul(x, engine.round(codes * spread(scales.T if engine.bug else scales, codes.shape)))

    engine.kernels = {"*": projection, "o_proj": output_projection}
    blocks.decoder(engine, mixer=partial(blocks.attention_block, size=128))


def residual_truncated(engine: Engine) -> None:
    """https://github.com/ROCm/aiter/issues/5151

    A fused add and norm cuts off the low bits of its results instead of rounding them, so every
    layer shrinks the residual a little. As in the report, the reference is in bf16 too.
    """

    def store(engine: Engine, site: str, value: Array) -> Array:
        chopped = (value.view(np.uint32) & np.uint32(0xFFFF0000)).view(np.float32)
        return engine.store(site, chopped if engine.bug else value)

    def norm(engine: Engine, site: str, x: Array) -> Array:
        if (engine.layer, site) == (0, "mixer_norm"):  # nothing to add yet, so another kernel runs
            return blocks.rms_norm(engine, site, x)
        return store(engine, site, blocks.normalise(x) * engine.norm_gain(site))

    blocks.decoder(engine, norm=norm, residual=store)


def layer_norm_race(engine: Engine) -> None:
    """https://github.com/ml-explore/mlx/pull/2340

    The mean and the variance are summed through one shared buffer with no barrier between them.
    In a few rows a slow group of threads reads a fast group's sum of squares into its mean.
    The precision and the number of rows are assumed.
    """
    groups = 8

    def norm(engine: Engine, site: str, x: Array) -> Array:
        parts, rng = x.reshape(len(x), groups, -1), engine.random(f"{site}.race")
        mean = np.repeat(x.mean(1)[:, None, None], groups, 1)
        if engine.bug and (engine.layer, site) == (2, "mlp_norm"):
            for row in rng.choice(len(x), 3, replace=False):
                fast, slow = rng.choice(groups, 2, replace=False)
                squares = np.sum((parts[row, fast] - mean[row, fast]) ** 2)
                mean[row, slow] += (squares - parts[row, fast].sum()) / WIDTH
        bias = engine.matrix(f"{site}.bias", 1, WIDTH, gain=0.1)
        return engine.store(site, blocks.normalise((parts - mean).reshape(x.shape)) * engine.norm_gain(site) + bias)

    blocks.decoder(engine, 96, norm=norm, embedding_size=0.5)


def router_bias_rounded(engine: Engine) -> None:
    """https://github.com/sgl-project/sglang/pull/37133

    Experts are chosen by a sigmoid plus a bias. The biases all lie near 7, so a cast to bf16 leaves
    a handful of distinct values and most tokens go to other experts. The choice is one kernel: the
    trace has its logits and its results, but not the biased scores.
    """
    experts, count = 256, 8

    def feed_forward(engine: Engine, x: Array) -> Array:
        logits = engine.store("router_logits", engine.matmul(x, engine.matrix("router", WIDTH, experts)), np.float32)
        bias = engine.random("router_bias").uniform(6.82, 7.06, experts).astype(np.float32)
        scores = blocks.sigmoid(logits)
        chosen = blocks.top_k(scores + (round_to(bias, bfloat16) if engine.bug else bias), count)
        engine.store("expert_ids", chosen, np.int32)
        shares = engine.store("expert_weights", 2.5 * blocks.chosen_shares(scores, chosen), np.float32)
        return engine.store("experts", blocks.run_experts(engine, x, chosen, shares, experts))

    blocks.decoder(engine, 96, feed_forward=feed_forward)


def window_off_by_one(engine: Engine) -> None:
    """https://github.com/microsoft/onnxruntime/pull/25927

    The sliding window does not count the query's own token, so it reaches one key too far back.
    The precision and the window's size are assumed.
    """
    window, tokens = 256, 288

    def attend(q: Array, k: Array, v: Array) -> Array:
        return blocks.masked_attention(engine, q, k, v, blocks.causal_mask(tokens, window + engine.bug))[0]

    blocks.decoder(engine, tokens, partial(blocks.attention_block, attend=attend))


def fnuz_read_as_fn(engine: Engine) -> None:
    """https://github.com/uccl-project/uccl/pull/804

    Tokens travel to their experts as fp8. The sender writes e4m3fnuz and the receiver reads e4m3fn,
    which doubles the values and turns each group's largest into NaN. The reference sends f32.
    """

    def feed_forward(engine: Engine, x: Array) -> Array:
        if not engine.reference:
            scales = spread(block_maxima(x, 1, 128) / E4M3FNUZ_MAX, x.shape)
            codes = (x / scales).astype(float8_e4m3fnuz)
            x = (codes.view(float8_e4m3fn) if engine.bug else codes).astype(np.float32) * scales
        return blocks.mlp_block(engine, engine.store("dispatched", x))

    blocks.decoder(engine, feed_forward=feed_forward)


def group_scales_column_major(engine: Engine) -> None:
    """The kind only, with no report behind it: a gain for each block.

    Activations are quantised to fp8 with a scale for each token and group of channels. The scales
    are written column by column, and read row by row. The reference does not quantise.
    """

    def feed_forward(engine: Engine, x: Array) -> Array:
        if not engine.reference:
            codes, scales = quantise_fp8(x, 1, 64)
            x = codes * spread(scales.T.reshape(scales.shape) if engine.bug else scales, x.shape)
        return blocks.mlp_block(engine, engine.store("dequantised", x))

    blocks.decoder(engine, feed_forward=feed_forward)


def zero_point_off_by_one(engine: Engine) -> None:
    """https://github.com/vllm-project/vllm/pull/38966

    One int4 format stores the zero point and another stores one less. The kernel assumes the wrong
    one, so every weight is a step too low. Both sides use the same int4 checkpoint.
    """

    def projection(x: Array, weight: Array) -> Array:
        steps = spread(round_to(block_maxima(weight, 128, 1) / 7.5, np.float16), weight.shape)
        codes = np.clip(np.rint(weight / steps) + 8, 0, 15)
        return engine.matmul(x, engine.round((codes - (9 if engine.bug else 8)) * steps))

    engine.kernels = {"*": projection}
    blocks.decoder(engine)


def k_tail_dropped(engine: Engine) -> None:
    """https://github.com/NVIDIA/cutlass/issues/3536

    A matrix-vector kernel sums whole tiles of 256, and for some lengths skips the remainder: the
    last 128 of 1152 terms. The trace is one decode step. Only the weights are fp4 here.
    """
    tile, stages = 256, 4

    def projection(x: Array, weight: Array) -> Array:
        steps = spread(block_maxima(weight, 16, 1) / E2M1_MAX, weight.shape)
        weight = round_to(weight / steps, float4_e2m1fn) * steps
        output, tiles = engine.matmul(x, weight), len(weight) // tile
        if engine.bug and tiles % stages == 0:
            output[-1:] = engine.matmul(x[-1:, : tiles * tile], weight[: tiles * tile])
        return output

    engine.kernels = {"*": projection}
    engine.traced_rows = slice(-1, None)
    blocks.decoder(engine, feed_forward=partial(blocks.mlp_block, inner=1152))


def residual_gradient_through_norm(engine: Engine) -> None:
    """https://github.com/Dao-AILab/quack/pull/53

    In the backward pass of a fused add and norm, the residual's gradient is added before the norm's
    derivative is applied, where it should be added after. The precision is assumed.
    """
    x, saved = blocks.embed(engine, 48, size=1.0), []
    for layer in range(blocks.LAYERS):
        engine.layer = layer
        hidden = engine.linear("up_proj", blocks.rms_norm(engine, "norm", x), 512)
        saved.append((x, hidden))
        x = engine.store("residual", x + engine.linear("down_proj", engine.store("silu", blocks.silu(hidden)), WIDTH))
    engine.layer = None
    gradient = engine.store("output.grad", (x - engine.matrix("target", 48, WIDTH, gain=7)) / 48)

    for layer in reversed(range(blocks.LAYERS)):
        engine.layer = layer
        x, hidden = saved.pop()
        branch = engine.store("silu.grad", engine.matmul(gradient, engine.matrix("down_proj").T))
        branch = engine.store("up_proj.grad", branch * blocks.sigmoid(hidden) * (1 + hidden - blocks.silu(hidden)))
        branch = engine.store("norm.grad", engine.matmul(branch, engine.matrix("up_proj").T))
        inner = (branch + gradient if engine.bug else branch) * engine.norm_gain("norm")
        unit, size = blocks.normalise(x), np.sqrt(np.mean(x * x, 1, keepdims=True) + NORM_EPS)
        through = (inner - unit * np.mean(inner * unit, 1, keepdims=True)) / size
        gradient = engine.store("input.grad", through if engine.bug else through + gradient)


def rope_ignores_stride(engine: Engine) -> None:
    """https://github.com/vllm-project/vllm/pull/17091

    Only the last third of each query head is rotary. The kernel gets that slice and takes its heads
    to be adjacent in memory. It rotates the first heads, spoils their other channels, and never
    reaches the rest.
    """
    heads, plain, rotary = 12, 32, 16

    def mixer(engine: Engine, x: Array) -> Array:
        tokens = len(x)
        q = engine.linear("q_proj", x, heads * (plain + rotary), 1.3).reshape(tokens, heads, -1)
        k, v = np.split(engine.linear("kv_proj", x, heads * 2 * plain).reshape(tokens, heads, -1), 2, -1)
        k_rotary = engine.linear("k_rotary_proj", x, rotary, 1.3)[:, None]
        if engine.bug:
            touched = q.reshape(tokens, -1)[:, plain : plain + heads * rotary]
            touched[:] = blocks.rotate(touched.reshape(tokens, heads, rotary)).reshape(tokens, -1)
        else:
            q[..., plain:] = blocks.rotate(q[..., plain:])
        engine.store("q_rope", q[..., plain:])
        k = np.concatenate([k, engine.store("k_rope", blocks.rotate(k_rotary)).repeat(heads, 1)], -1)
        output, _ = blocks.masked_attention(engine, engine.round(q), k, v, blocks.causal_mask(tokens))
        output = engine.store("attention", output.reshape(tokens, -1))
        return engine.linear("o_proj", output, WIDTH, engine.update_gain())

    blocks.decoder(engine, mixer=mixer)


def stale_recurrent_state(engine: Engine) -> None:
    """https://github.com/vllm-project/tpu-inference/pull/2431

    A new request gets the slot of a finished one, and the gated delta rule starts from the state
    that was left there instead of from zero. The error fades along the tokens.
    """
    heads, size, finished, tokens = 8, 32, 32, 128

    def mixer(engine: Engine, x: Array) -> Array:
        q, k, v = np.split(blocks.silu(engine.linear("qkv_proj", x, 3 * WIDTH)).reshape(tokens, 3 * heads, size), 3, 1)
        q, k = blocks.normalise(q) / size, blocks.normalise(k) / size**0.5
        write, forget = np.hsplit(engine.linear("gates_proj", x, 2 * heads), 2)
        keep = np.exp(-np.logaddexp(0, forget) * engine.random("decay").uniform(0.02, 0.5, heads).astype(np.float32))
        state, output = np.zeros((heads, size, size), np.float32), np.empty_like(v)
        for token in range(tokens):
            if token == finished and not engine.bug:
                state[:] = 0
            state *= keep[token, :, None, None]
            surprise = v[token] - (k[token, :, None] @ state)[:, 0]
            state += k[token, :, :, None] * (blocks.sigmoid(write[token, :, None]) * surprise)[:, None]
            output[token] = (q[token, :, None] @ state)[:, 0]
        output = blocks.rms_norm(engine, "output_norm", engine.store("delta_rule", output.reshape(tokens, -1)))
        return engine.linear("out_proj", output, WIDTH, engine.update_gain())

    engine.traced_rows = slice(finished, None)
    blocks.decoder(engine, tokens, mixer)


def chunk_states_not_passed_on(engine: Engine) -> None:
    """https://github.com/huggingface/transformers/pull/47250

    A chunked scan sums its decays over the wrong axis. Each chunk then starts from a multiple of
    what the one before it added, instead of from all earlier ones. The first chunk is right.
    """
    chunk, tokens = 32, 128

    def recur(x: Array, b: Array, c: Array, log_decay: Array) -> Array:
        if not engine.bug:
            return blocks.scan(x, b, c, log_decay)[0]
        chunk_decays = log_decay.reshape(-1, chunk, log_decay.shape[1]).sum(1)
        outputs, added = [], None
        for index in range(tokens // chunk):
            rows = slice(index * chunk, (index + 1) * chunk)
            inputs = (x[rows], b[rows], c[rows], log_decay[rows])
            factor = 1 + np.exp(chunk_decays[index:].cumsum(0)).sum(0)
            outputs.append(blocks.scan(*inputs, state=None if added is None else added * factor[:, None, None])[0])
            _, added = blocks.scan(*inputs)
        return np.concatenate(outputs)

    blocks.decoder(engine, tokens, partial(blocks.state_space_block, recur=recur))


def swizzle_skips_tiles(engine: Engine) -> None:
    """https://github.com/ROCm/FlyDSL/pull/979

    Output tiles are handed out in groups of eight tile rows. With 13 rows the last group is short,
    so some blocks land outside the matrix and some tiles are never written. The tiles are smaller
    here, and the buffer is taken to start as zeros.
    """
    tile, group = 16, 8

    def projection(x: Array, weight: Array) -> Array:
        output = engine.matmul(x, weight)
        if not engine.bug:
            return output
        rows, columns = len(output) // tile, output.shape[1] // tile
        written = np.zeros((rows + group, columns), bool)
        band, place = np.divmod(np.arange(rows * columns), group * columns)
        written[band * group + place % group, place // group] = True
        return np.where(spread(written[:rows], output.shape), output, 0)

    engine.kernels = {"gate_up_proj": projection}
    blocks.decoder(engine, 13 * tile, feed_forward=partial(blocks.mlp_block, inner=360))


def upper_half_of_heads_unwritten(engine: Engine) -> None:
    """https://github.com/gittensor-ai-lab/sparkinfer/pull/300

    An attention kernel that takes over at long contexts was written for heads of 128 channels. With
    256, the upper half of each head stays zero. The report's three other defects are left out.
    """
    takeover, tokens = 40, 56

    def attend(q: Array, k: Array, v: Array) -> Array:
        output, _ = blocks.masked_attention(engine, q, k, v, blocks.causal_mask(tokens))
        if engine.bug:
            output[takeover:, :, 128:] = 0
        return output

    blocks.decoder(engine, tokens, partial(blocks.attention_block, attend=attend, heads=4, size=256))


def run_more_exact_than_reference(engine: Engine) -> None:
    """https://github.com/lablup/mlxcel/pull/1061

    No bug. A fused expert kernel differs from the fallback by about 1%, because the fallback is the
    less exact one. Here the fallback, which is the reference, keeps its partial sums in bf16.
    """
    experts, count = 32, 4

    def rounded_sums(x: Array, weight: Array) -> Array:
        total = np.zeros((len(x), weight.shape[1]), np.float32)
        for start in range(0, len(weight), 8):
            total = engine.round(total + x[:, start : start + 8] @ weight[start : start + 8])
        return total

    def feed_forward(engine: Engine, x: Array) -> Array:
        logits = engine.linear("router_logits", x, experts)
        chosen = blocks.top_k(logits, count)
        shares = blocks.chosen_shares(np.exp(logits), chosen)
        return engine.store("experts", blocks.run_experts(engine, x, chosen, shares, experts, inner=64))

    if engine.reference:
        engine.kernels = {"experts": rounded_sums}
    blocks.decoder(engine, feed_forward=feed_forward)


REPORTS = [
    Report(merge_log_base, "bf16", "diffuse", "two partial results are mixed in the wrong shares"),
    Report(block_scales_transposed, "bf16", "diffuse", "blocks of the weights have wrong scales", quantised=True),
    Report(residual_truncated, "bf16", "scaled", "rounded towards zero", reference_precision="bf16"),
    Report(layer_norm_race, "bf16", "region", "an offset in one run of channels, in a few rows"),
    Report(router_bias_rounded, "bf16", "diffuse", "more choices differ than near-ties explain"),
    Report(window_off_by_one, "bf16", "region", "wrong from the window's edge on"),
    Report(
        fnuz_read_as_fn, "bf16", "nonfinite", "e4m3fnuz read as e4m3fn: doubled, and NaN at the largest", quantised=True
    ),
    Report(group_scales_column_major, "bf16", "scaled", "a gain for each row and block of 64 channels", quantised=True),
    Report(zero_point_off_by_one, "f16", "offset", "an offset for each row, as from a wrong zero point"),
    Report(k_tail_dropped, "f16", "diffuse", "a part of the sum is missing"),
    Report(residual_gradient_through_norm, "bf16", "diffuse", "the error follows an earlier tensor"),
    Report(rope_ignores_stride, "bf16", "region", "only some heads are wrong, and they were not rotated"),
    Report(stale_recurrent_state, "bf16", "region", "the error fades along the tokens, as from carried state"),
    Report(chunk_states_not_passed_on, "f32", "region", "wrong from the first chunk boundary on"),
    Report(swizzle_skips_tiles, "bf16", "unwritten", "whole tiles of zeros, in an L shape"),
    Report(upper_half_of_heads_unwritten, "bf16", "unwritten", "zeros in the upper half of each head, from row 40 on"),
    Report(run_more_exact_than_reference, "bf16", None, reference_precision="bf16"),
]
