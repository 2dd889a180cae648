"""Discrete choices. The reference takes the run's where its own scores show a near-tie."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ._replay_formats import Format

# Two scores are nearly tied if they are within so many times the noise of one. Each has that noise, and a few samples
# may put it too low.
TIE_DEVIATIONS = 6


class Choice(NamedTuple):
    # In the shape that the operator gives them.
    indices: Tensor
    # For each row, whether the run may have chosen otherwise without showing it.
    open_ties: Tensor
    # How many rows took another choice from the run.
    followed: int
    axis: int


def squared_noise(values: Tensor, samples: Sequence[Tensor]) -> Tensor:
    squares = torch.stack([sample - values for sample in samples]).square_().mean(0)
    return squares.nan_to_num_(nan=0.0, posinf=0.0)


def margins(rows: Tensor, samples: Sequence[Tensor], leaders: Tensor, form: Format) -> Tensor:
    """For each row, the gap between its leading scores that noise could close."""
    best = rows.gather(-1, leaders)
    squares = squared_noise(best, [sample.gather(-1, leaders) for sample in samples])
    squares += (form.relative * best).square_().nan_to_num_(nan=0.0, posinf=0.0)
    of_rows = squares.mean(-1)
    return TIE_DEVIATIONS * torch.maximum(of_rows, of_rows.median()).sqrt_()


def are_right(theirs: Tensor, rows: Tensor, margin: Tensor, name: str) -> Tensor:
    """For each row, whether those indices are a choice that its scores allow."""
    in_range = ((theirs >= 0) & (theirs < rows.shape[-1])).all(-1)
    theirs = theirs.clamp(0, rows.shape[-1] - 1)
    chosen = rows.gather(-1, theirs)
    if name == "multinomial":
        return in_range & (chosen > 0).all(-1)
    are_distinct = theirs.sort(-1).values.diff(dim=-1).ne(0).all(-1)
    if name == "sort":
        return in_range & are_distinct & (chosen.cummin(-1).values + margin[:, None] >= chosen).all(-1)
    # The order within a set has no meaning.
    best_left = rows.scatter(-1, theirs, -torch.inf).amax(-1)
    return in_range & are_distinct & (chosen.amin(-1) + margin >= best_left)


def prefers_small(name: str, named: Mapping[str, Any]) -> bool:
    if name == "sort":
        return not named.get("descending", False)
    return name in ("argmin", "min") or not named.get("largest", True)


def choose(
    name: str,
    named: Mapping[str, Any],
    own: Tensor,
    samples: Sequence[Tensor],
    form: Format,
    candidates: Iterable[Tensor],
) -> Choice:
    """`own` are the reference's indices, and `candidates` the integers that the run shows next."""
    scores, axis = named["self"], named.get("dim", None if name.startswith("arg") else -1)
    if axis is None or scores.ndim == 0:
        scores, samples, axis = scores.flatten(), [sample.flatten() for sample in samples], 0
    sign = -1 if prefers_small(name, named) else 1
    rows, *samples = (sign * each.movedim(axis, -1).reshape(-1, scores.shape[axis]) for each in (scores, *samples))
    count = own.numel() // len(rows)
    kept_shape = list(scores.shape)
    kept_shape[axis] = count

    def as_rows(indices: Tensor) -> Tensor:
        return indices.reshape(kept_shape).movedim(axis, -1).reshape(-1, count)

    best, leaders = rows.topk(min(count + 1, rows.shape[-1]))
    margin = margins(rows, samples, leaders, form)
    gaps = -best.diff(dim=-1)[:, 0 if name == "sort" else count - 1 :]
    ties = (gaps <= margin[:, None]).any(-1) | (name == "multinomial")
    for candidate in candidates:
        if candidate.numel() != own.numel():
            continue
        theirs = as_rows(candidate.to(own.device, own.dtype))
        right = are_right(theirs, rows, margin, name)
        # Any other integers of this size are right in few rows. A trace has -1 where it lacks a row.
        if 2 * int(right.sum()) <= int((theirs >= 0).all(-1).sum()):
            continue
        taken = torch.where(right[:, None], theirs, as_rows(own))
        followed = int((taken.sort(-1).values != as_rows(own).sort(-1).values).any(-1).sum())
        indices = taken.reshape(own.reshape(kept_shape).movedim(axis, -1).shape).movedim(-1, axis)
        return Choice(indices.reshape(own.shape).contiguous(), ties & (theirs < 0).any(-1), followed, axis)
    return Choice(own, ties, 0, axis)


def near_threshold(difference: Tensor, samples: Sequence[Tensor]) -> Tensor:
    """Where noise could change the sign of the difference."""
    return difference.square() < TIE_DEVIATIONS**2 * squared_noise(difference, samples)
