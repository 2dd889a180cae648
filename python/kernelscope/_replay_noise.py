"""Moves values as far as rounding would."""

import random

import torch
from torch import Tensor

from ._replay_formats import ROW, WHOLE, Format

# Longer tensors are moved in pieces, each with another stretch of the same signs.
MOST_SIGNS = 1 << 23


def is_inexact(tensor: Tensor) -> bool:
    return tensor.is_floating_point() or tensor.is_complex()


def deviation(rows: Tensor, form: Format) -> Tensor:
    """The root mean square of each element's error in a quantised format. Blocks lie along the last axis."""
    sizes = rows.abs()
    if not form.steps or rows.numel() == 0:
        return sizes.mul_(form.relative)
    length = rows.shape[-1]
    if form.block == WHOLE:
        largest = sizes.amax()
    elif form.block == ROW or length % form.block:
        largest = sizes.amax(-1, keepdim=True)
    else:
        largest = torch.unflatten(sizes, -1, (-1, form.block)).amax(-1).repeat_interleave(form.block, -1)
    return torch.maximum(sizes.mul_(form.relative), largest / (form.steps * 12**0.5))


def pieces_of(values: Tensor) -> tuple[Tensor, ...]:
    """Views along the first axis that can be cut. A piece may still be too long."""
    axis = next(axis for axis, length in enumerate(values.shape) if length > 1)
    return tuple(torch.split(values, max(1, MOST_SIGNS * values.shape[axis] // values.numel()), axis))


class Noise:
    """Only the sign of a move is random: where one massive element makes most of the noise, a small draw would hide it.

    It has generators of its own, so a replay gives the same result every time and leaves PyTorch's random state alone.
    """

    def __init__(self) -> None:
        self.places = random.Random(0)
        self.signs: dict[torch.device, Tensor] = {}
        self.factors: dict[tuple[torch.device, torch.dtype, float], Tensor] = {}

    def all_signs(self, count: int, device: torch.device) -> Tensor:
        """At least twice as many as asked for."""
        signs = self.signs.get(device)
        if signs is None or signs.numel() < 2 * count:
            signs = torch.empty(2 * min(2 * count, MOST_SIGNS), dtype=torch.float32, device=device)
            signs.bernoulli_(generator=torch.Generator(device).manual_seed(count))
            self.signs[device] = signs.mul_(2).sub_(1)
            self.factors.clear()
        return signs

    def some_of(self, pool: Tensor, like: Tensor) -> Tensor:
        first = self.places.randrange(pool.numel() - like.numel() + 1)
        return pool[first : first + like.numel()].view(like.shape)

    def move_(self, values: Tensor, sizes: Tensor, share: float = 1.0) -> Tensor:
        """Adds or subtracts that share of `sizes`, which has the shape of the values."""
        if values.numel() > MOST_SIGNS:
            for piece, size in zip(pieces_of(values), pieces_of(sizes), strict=True):
                self.move_(piece, size, share)
        elif values.numel() > 0:
            values.addcmul_(sizes, self.some_of(self.all_signs(values.numel(), values.device), values), value=share)
        return values

    def scale_(self, values: Tensor, share: float) -> Tensor:
        """Moves each by that share of itself. An infinity stays what it is."""
        if values.numel() > MOST_SIGNS:
            for piece in pieces_of(values):
                self.scale_(piece, share)
        elif values.numel() > 0:
            signs, key = self.all_signs(values.numel(), values.device), (values.device, values.dtype, share)
            if key not in self.factors:
                self.factors[key] = signs.to(values.real.dtype) * share + 1
            values.mul_(self.some_of(self.factors[key], values))
        return values

    def shake_(self, values: Tensor, form: Format) -> Tensor:
        if form.is_quantised:
            return self.move_(values, deviation(values, form))
        return self.scale_(values, form.relative)

    def shaken(self, values: Tensor, form: Format) -> Tensor:
        return self.shake_(values.clone(), form)

    def rounded(self, weight: Tensor, form: Format) -> Tensor:
        """A weight is rounded in one known way, which costs nothing if the checkpoint was in that format already."""
        if form.dtype is None or weight.is_complex():
            return self.shaken(weight, form)
        if form.dtype.itemsize >= weight.dtype.itemsize:
            return weight
        return weight.to(form.dtype).to(weight.dtype)
