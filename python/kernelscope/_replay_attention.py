"""The noise inside attention, which fused kernels do not have and unfused ones do."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from ._replay_formats import Format
from ._replay_noise import Noise
from ._replay_products import exactly

# The scores of so many pairs of tokens are held at a time.
MOST_SCORES = 1 << 25
# Unfused attention rounds its scores, and then the scaled ones.
SCORE_ROUNDINGS = 2


def softmax_samples(scores: Tensor, exact: Tensor, samples: Sequence[Tensor], axis: int, form: Format) -> list[Tensor]:
    """The softmax of each sample of the scores. `exact` is that of the scores themselves.

    Where two scores compete, all of a row's noise is their difference, which is often near zero in a few draws. So no
    sample moves less than it would on average, given the noise of each score.
    """
    is_hidden = exact == 0
    seen = (~is_hidden).sum(axis, keepdim=True)
    variance = torch.zeros_like(exact)
    for sample in samples:
        moves = (sample - scores).masked_fill_(is_hidden, 0)
        moves -= moves.sum(axis, keepdim=True) / seen  # What all scores share changes nothing.
        variance.addcmul_(moves, moves, value=1 / len(samples))
    variance = torch.maximum(variance, (form.relative * scores).masked_fill_(is_hidden, 0).square_())
    squares = exact.square()
    # Moving one score moves its own probability one way, and all others the other way.
    reach = (squares.sum(axis, keepdim=True) + 1).sub(exact, alpha=2).clamp_(min=0)
    wanted = variance.mul_(squares).mul_(reach).sum(axis, keepdim=True).sqrt_()
    results = []
    for sample in samples:
        moves = sample.softmax(axis).sub_(exact)
        factor = (wanted / torch.linalg.vector_norm(moves, dim=axis, keepdim=True)).nan_to_num_(1.0, 1.0).clamp_(min=1)
        results.append(moves.mul_(factor).add_(exact).clamp_(0, 1))
    return results


class Attention:
    """The arguments of one of PyTorch's fused operators."""

    def __init__(self, named: Mapping[str, Any]) -> None:
        self.query, self.key, self.value = named["query"], named["key"], named["value"]
        if (group := self.query.shape[-3] // self.key.shape[-3]) > 1:
            self.key, self.value = (each.repeat_interleave(group, -3) for each in (self.key, self.value))
        self.bias = named.get("attn_mask", named.get("attn_bias"))
        self.scale = self.query.shape[-1] ** -0.5 if named.get("scale") is None else named["scale"]
        self.is_causal = bool(named.get("is_causal"))

    def scores(self, first: int, end: int, noise: Noise | None = None, form: Format | None = None) -> Tensor:
        """Of those queries, for the keys that any of them sees."""
        keys = self.key.shape[-2]
        seen = min(end, keys) if self.is_causal else keys
        operands = [self.query[..., first:end, :] * self.scale, self.key[..., :seen, :].mT]
        scores: Tensor = exactly(torch.matmul, False, operands, {})
        if self.bias is not None:
            scores += self.bias.expand(*self.query.shape[:-1], keys)[..., first:end, :seen]
        if noise is not None and form is not None:
            noise.scale_(scores, form.relative * SCORE_ROUNDINGS**0.5)
        if self.bias is not None:
            # A row with no key to attend to gets the mean of all values, where a fused kernel gives zeros.
            scores.clamp_(min=torch.finfo(scores.dtype).min)
        if self.is_causal:
            later = torch.ones(end - first, seen, dtype=torch.bool, device=scores.device).triu_(first + 1)
            scores.masked_fill_(later, -math.inf)
        return scores

    def weighted_values(self, probabilities: Tensor) -> Tensor:
        result: Tensor = exactly(
            torch.matmul, False, [probabilities, self.value[..., : probabilities.shape[-1], :]], {}
        )
        return result


def running_sum_noise(exact: Attention, probabilities: Tensor, form: Format) -> Tensor:
    """Each result's deviation if the sum of the weighted values is rounded after every key, as ggml's is on a CPU."""
    squares = exactly(
        torch.matmul, False, [probabilities.square(), exact.value[..., : probabilities.shape[-1], :].square()], {}
    )
    # A partial sum has some of the result, and some of what later terms cancel.
    partial = exact.weighted_values(probabilities).square_().add_(squares).div_(2)
    return partial.mul_((probabilities > 0).sum(-1, keepdim=True)).sqrt_().mul_(form.relative)


def unfused_attention(
    exact: Attention, variants: Sequence[Attention], noise: Noise, form: Format, summed_in: Format | None
) -> list[Tensor]:
    """Each variant as a right kernel may compute it: with its scores and its probabilities rounded."""
    queries = exact.query.shape[-2]
    at_a_time = max(1, MOST_SCORES // (math.prod(exact.query.shape[:-2]) * exact.key.shape[-2]))
    pieces: list[list[Tensor]] = [[] for _ in variants]
    for first in range(0, queries, at_a_time):
        end = min(first + at_a_time, queries)
        scores, samples = exact.scores(first, end), [each.scores(first, end, noise, form) for each in variants]
        exact_probabilities = scores.softmax(-1)
        samples = softmax_samples(scores, exact_probabilities, samples, -1, form)
        for own, variant, probabilities in zip(pieces, variants, samples, strict=True):
            own.append(variant.weighted_values(noise.shake_(probabilities, form)))
        if summed_in is not None:
            deviation = running_sum_noise(exact, exact_probabilities, summed_in)
            for own in pieces:
                noise.move_(own[-1], deviation)
    return [noise.shake_(torch.cat(own, -2), form) for own in pieces]
