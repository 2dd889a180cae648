"""Finds the bits of one run's tensor in another run's, which may hold a whole batch."""

import collections
import functools
import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
import numpy.typing as npt
import torch
from torch import Tensor

from ._replay_memory import has_storage

Integers = npt.NDArray[np.int64]

INTEGERS = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}
# A digest works on pieces. Their temporaries fit a CPU's cache. On a GPU, launches cost more: they reach 100 MB.
PIECE_COLUMNS = 1 << 18
CPU_PIECE_ELEMENTS = 1 << 18
GPU_PIECE_ELEMENTS = 1 << 22
# Any large odd number. It makes the order of the pieces count.
PIECE_FACTOR = 0x5851F42D4C957F2D
# A shorter slice, such as one bf16 value, would be found in other rows by chance.
SHORTEST_SLICE_BYTES = 4
# This bounds a fingerprint at 512 KB.
MOST_SLICES = 1 << 16


class Batch(NamedTuple):
    size: int
    # Where the row that ran alone is in it.
    positions: tuple[int, ...]


NO_BATCH = Batch(1, (0,))


class Place(NamedTuple):
    """The part of a batch's tensor that belongs to the row."""

    axis: int
    # Of that axis in the batch.
    length: int
    # [copies of the row, length of the axis alone]
    indices: Integers


WHOLE = Place(-1, 0, np.zeros((1, 0), np.int64))


class Fingerprint(NamedTuple):
    shape: tuple[int, ...]
    dtype: torch.dtype
    # One for each slice along the first axis, or one for the whole tensor.
    digests: Integers


class Difference(NamedTuple):
    place: Place
    differing: int
    elements: int
    largest_error: float
    largest_value: float


def is_readable(tensor: Tensor) -> bool:
    return has_storage(tensor) and not (tensor.is_meta or tensor.is_quantized)


def as_real(tensor: Tensor) -> Tensor:
    tensor = tensor.detach().resolve_conj().resolve_neg()
    return torch.view_as_real(tensor) if tensor.is_complex() else tensor


def bits_of(tensor: Tensor) -> Tensor:
    real = as_real(tensor)
    return real.view(INTEGERS[real.element_size()])


@functools.cache
def column_factors(device: torch.device) -> Tensor:
    limits = np.iinfo(np.int64)
    return torch.from_numpy(np.random.default_rng(0).integers(limits.min, limits.max, PIECE_COLUMNS) | 1).to(device)


def row_digests(matrix: Tensor) -> Integers:
    """Sums of words times random odd factors, modulo 2^64, which no order of summation changes. Words have at most 32
    bits, so two rows that differ have the same sum with a chance of at most 2^-32."""
    if matrix.element_size() == 8:
        matrix = matrix.unsqueeze(-1).view(torch.int32).flatten(1)
    digests = np.zeros(len(matrix), np.int64)
    elements = CPU_PIECE_ELEMENTS if matrix.is_cpu else GPU_PIECE_ELEMENTS
    for columns in torch.split(matrix, PIECE_COLUMNS, 1):
        factors = column_factors(matrix.device)[: columns.shape[1]]
        sums = [(piece * factors).sum(1) for piece in torch.split(columns, elements // len(factors))]
        digests = digests * PIECE_FACTOR + (sums[0] if len(sums) == 1 else torch.cat(sums)).cpu().numpy()
    return digests


def is_sliced(bits: Tensor) -> bool:
    slice_bytes = math.prod(bits.shape[1:]) * bits.element_size()
    return bits.ndim > 0 and len(bits) <= MOST_SLICES and slice_bytes >= SHORTEST_SLICE_BYTES


def digests_of(bits: Tensor) -> Integers:
    if bits.numel() == 0:
        return np.zeros(0, np.int64)
    return row_digests(bits.reshape(len(bits) if is_sliced(bits) else 1, -1))


def fingerprint_of(tensor: Tensor) -> Fingerprint | None:
    if not is_readable(tensor):
        return None
    bits = bits_of(tensor)
    return Fingerprint(tuple(bits.shape), tensor.dtype, digests_of(bits))


def batch_axis(alone: Sequence[int], batched: Sequence[int]) -> int | None:
    """The one axis whose length differs, if there is just one."""
    if len(alone) != len(batched):
        return None
    axes = [axis for axis, length in enumerate(alone) if length != batched[axis]]
    return axes[0] if len(axes) == 1 else None


def regular_places(alone: Sequence[int], batched: Sequence[int], batch: Batch) -> list[Place]:
    """An axis may hold the batch and then the tokens, or the tokens and then the batch."""
    if tuple(alone) == tuple(batched):
        return [WHOLE]
    axis = batch_axis(alone, batched)
    if axis is None or batched[axis] != batch.size * alone[axis]:
        return []
    positions, within = np.array(batch.positions)[:, None], np.arange(alone[axis])
    places = [Place(axis, batched[axis], positions * alone[axis] + within)]
    if alone[axis] > 1:
        places.append(Place(axis, batched[axis], positions + within * batch.size))
    return places


def inherited_places(alone: Sequence[int], batched: Sequence[int], operands: Iterable[Place]) -> list[Place]:
    """Where an operation leaves the row if it keeps the order of an operand."""
    axis = batch_axis(alone, batched)
    if axis is None:
        return []
    lengths = (alone[axis], batched[axis])
    return [place._replace(axis=axis) for place in operands if (place.indices.shape[1], place.length) == lengths]


def copies_at(bits: Tensor, place: Place) -> Tensor:
    """[copies of the row, *its shape alone]"""
    if place is WHOLE:
        return bits[None]
    chosen = bits.index_select(place.axis, torch.from_numpy(place.indices.ravel()).to(bits.device))
    return torch.unflatten(chosen, place.axis, place.indices.shape).movedim(place.axis, 0)


def first_holding(places: Iterable[Place], alone: Fingerprint, tensor: Tensor) -> Place | None:
    for place in places:
        copies = copies_at(bits_of(tensor), place)
        if np.array_equal(digests_of(copies[0]), alone.digests) and (len(copies) == 1 or (copies == copies[0]).all()):
            return place
    return None


def scattered_place(alone: Fingerprint, tensor: Tensor, batch: Batch) -> Place | None:
    """For tokens that were sorted or gathered, as they are for experts."""
    bits = bits_of(tensor)
    if batch_axis(alone.shape, bits.shape) != 0 or not is_sliced(bits) or len(alone.digests) != alone.shape[0]:
        return None
    holders: dict[int, collections.deque[int]] = collections.defaultdict(collections.deque)
    for index, digest in enumerate(digests_of(bits).tolist()):
        holders[digest].append(index)
    try:
        indices = [[holders[digest].popleft() for digest in alone.digests.tolist()] for _ in batch.positions]
    except IndexError:
        return None
    return Place(0, len(bits), np.array(indices, np.int64))


def is_comparable(alone: Fingerprint, tensor: Tensor) -> bool:
    return is_readable(tensor) and tensor.dtype == alone.dtype


def locate(alone: Fingerprint, tensor: Tensor, batch: Batch) -> Place | None:
    """Where the tensor holds the bits that have this fingerprint."""
    place = first_holding(regular_places(alone.shape, as_real(tensor).shape, batch), alone, tensor)
    return place if place or batch == NO_BATCH else scattered_place(alone, tensor, batch)


def difference_at(place: Place, alone: Tensor, tensor: Tensor) -> Difference:
    """For the copy of the row that differs most."""
    alone = as_real(alone).to(tensor.device)
    copies = copies_at(bits_of(tensor), place)
    differs = copies != bits_of(alone)
    worst = int(differs.reshape(len(copies), alone.numel()).sum(1).argmax())
    mask = differs[worst]
    if not mask.any():
        return Difference(place, 0, alone.numel(), 0.0, 0.0)
    ours, theirs = (bits[mask].view(alone.dtype).double() for bits in (bits_of(alone), copies[worst]))
    largest = alone.double().nan_to_num(0, 0, 0).abs().max()
    return Difference(place, len(ours), alone.numel(), float((ours - theirs).abs().max()), float(largest))


def least_difference(places: Iterable[Place], alone: Tensor, tensor: Tensor) -> Difference:
    return min((difference_at(place, alone, tensor) for place in places), key=lambda each: each.differing)


def overwrite(place: Place, alone: Tensor, tensor: Tensor) -> None:
    """Through `data`, so that autograd does not take it for a change."""
    bits, wanted = bits_of(tensor.data), bits_of(alone).to(tensor.device)
    if place is WHOLE:
        bits.copy_(wanted)
        return
    for indices in place.indices:
        bits.index_copy_(place.axis, torch.from_numpy(indices).to(tensor.device), wanted)
