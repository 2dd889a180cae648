"""One run of a small model with random weights: as the reference, as the right twin, or with the bug."""

from __future__ import annotations

import zlib
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from cases import Stored
from decoder import E4M3_MAX, PRECISIONS, round_to
from ml_dtypes import bfloat16, float8_e4m3fn
from numpy.typing import NDArray

Array = NDArray[Any]
Matmul = Callable[[Array, Array], Array]

WIDTH = 256


def block_maxima(x: Array, rows: int, columns: int) -> Array:
    """The largest magnitude in each block of a matrix."""
    blocks = np.abs(x).reshape(len(x) // rows, rows, -1, columns)
    return np.asarray(np.maximum(blocks.max((1, 3)), 1e-12))


def spread(scales: Array, shape: tuple[int, ...]) -> Array:
    """Repeats a grid of scales until it covers a matrix."""
    return scales.repeat(shape[0] // scales.shape[0], 0).repeat(shape[1] // scales.shape[1], 1)


def quantise_fp8(x: Array, rows: int, columns: int) -> tuple[Array, Array]:
    """Returns e4m3 values and one scale for each block."""
    scales = block_maxima(x, rows, columns) / E4M3_MAX
    return round_to(x / spread(scales, x.shape), float8_e4m3fn), scales


def fp8_round_trip(x: Array, rows: int, columns: int) -> Array:
    codes, scales = quantise_fp8(x, rows, columns)
    return codes * spread(scales, x.shape)


@dataclass
class Engine:
    """One run of a model. Kernels compute in f32 and round what they store."""

    seed: int
    precision: str
    weights: dict[str, Array]
    reference: bool = False
    bug: bool = False
    layer: int | None = None
    traced_rows: slice = field(default_factory=lambda: slice(None))
    kernels: dict[str, Matmul] = field(default_factory=dict)  # by site; "*" serves every other projection
    trace: Stored = field(default_factory=dict)

    def name(self, site: str) -> str:
        return site if self.layer is None else f"layers.{self.layer}.{site}"

    def random(self, site: str) -> np.random.Generator:
        """Draws the same numbers in all three runs."""
        return np.random.default_rng([self.seed, zlib.crc32(self.name(site).encode())])

    def round(self, x: Array) -> Array:
        return round_to(x, PRECISIONS[self.precision].storage)

    def store(self, site: str, value: Array, dtype: Any = None) -> Array:
        stored = value.astype(dtype or PRECISIONS[self.precision].storage)
        self.trace[self.name(site)] = np.ascontiguousarray(stored[self.traced_rows])
        return stored.astype(np.float32)

    def matrix(self, site: str, *shape: int, gain: float = 1.0) -> Array:
        """Heavy-tailed weights from a bf16 checkpoint, stored [..., input, output]. A second call needs no shape."""
        if (name := self.name(site)) not in self.weights:
            rng = self.random(site)
            values = rng.standard_normal(shape, np.float32) * np.exp(0.3 * rng.standard_normal(shape, np.float32))
            self.weights[name] = round_to(values * (gain / (1.2 * shape[-2]) ** 0.5), bfloat16)
        return self.weights[name]

    def norm_gain(self, site: str, width: int = WIDTH) -> Array:
        """A norm's weights, with a few outlier channels."""
        rng = self.random(site)
        gain = rng.lognormal(0, 0.25, width)
        gain[np.random.default_rng(self.seed).choice(width, 3, replace=False)] *= rng.uniform(3, 6, 3)
        return round_to(gain / np.sqrt(np.mean(gain**2)), bfloat16)

    def matmul(self, x: Array, weight: Array) -> Array:
        """The run sums in another order than the reference."""
        half = len(weight) // 2
        return x @ weight if self.reference else x[:, half:] @ weight[half:] + x[:, :half] @ weight[:half]

    def linear(self, site: str, x: Array, outputs: int, gain: float = 1.0) -> Array:
        default = self.kernels.get("*", self.matmul) if site.endswith("_proj") else self.matmul
        return self.store(site, self.kernels.get(site, default)(x, self.matrix(site, x.shape[1], outputs, gain=gain)))

    def update_gain(self) -> float:
        """How much a block adds to the residual stream; it grows with depth."""
        return 0.08 * 1.3 ** (self.layer or 0)
