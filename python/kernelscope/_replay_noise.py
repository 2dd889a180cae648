"""Moves values as far as rounding would."""

import random

import torch
from torch import Tensor

from ._replay_formats import ROW, WHOLE, Format

# Longer tensors use the signs again. It is a prime, so that no two rows get the same.
MOST_SIGNS = 4_194_301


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
        largest = sizes.unflatten(-1, (-1, form.block)).amax(-1).repeat_interleave(form.block, -1)
    return torch.maximum(sizes.mul_(form.relative), largest / (form.steps * 12**0.5))


class Noise:
    """Only the sign of a move is random: where one massive element makes most of the noise, a small draw would hide it.

    It has generators of its own, so a replay gives the same result every time and leaves PyTorch's random state alone.
    """

    def __init__(self) -> None:
        self.places = random.Random(0)
        self.pools: dict[torch.device, Tensor] = {}

    def signs(self, count: int, device: torch.device) -> Tensor:
        pool = self.pools.get(device)
        if pool is None or pool.numel() < 2 * count:
            generator = torch.Generator(device).manual_seed(count)
            pool = torch.empty(2 * min(2 * count + 1024, MOST_SIGNS), dtype=torch.float32, device=device)
            self.pools[device] = pool.bernoulli_(generator=generator).mul_(2).sub_(1)
        first = self.places.randrange(pool.numel() - count + 1)
        return pool[first : first + count]

    def move_(self, values: Tensor, sizes: Tensor, share: float = 1.0) -> Tensor:
        """Adds or subtracts that share of `sizes`, which has the shape of the values or is the values themselves."""
        if values.numel() == 0:
            return values
        if values.numel() <= MOST_SIGNS:
            return values.addcmul_(sizes, self.signs(values.numel(), values.device).view(values.shape), value=share)
        if not values.is_contiguous():
            return values.copy_(self.move_(values.contiguous(), sizes, share))
        for piece, size in zip(values.view(-1).split(MOST_SIGNS), sizes.reshape(-1).split(MOST_SIGNS), strict=True):
            piece.addcmul_(size, self.signs(len(piece), piece.device), value=share)
        return values

    def shake_(self, values: Tensor, form: Format) -> Tensor:
        if form.is_quantised:
            return self.move_(values, deviation(values, form))
        return self.move_(values, values, form.relative)

    def shaken(self, values: Tensor, form: Format) -> Tensor:
        return self.shake_(values.clone(), form)

    def rounded(self, weight: Tensor, form: Format) -> Tensor:
        """A weight is rounded in one known way, which costs nothing if the checkpoint was in that format already."""
        if form.dtype is None or weight.is_complex():
            return self.shaken(weight, form)
        if form.dtype.itemsize >= weight.dtype.itemsize:
            return weight
        return weight.to(form.dtype).to(weight.dtype)
