"""The form of a kernel case, and pieces that several cases share."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch

DEVICE = os.environ.get("DEVICE", "cpu")


@dataclass(frozen=True)
class Case:
    name: str
    right: bool
    kernel: Callable[..., Any]
    reference: Callable[..., Any]
    inputs: Callable[..., tuple[Any, ...]]
    sizes: dict[str, int | Sequence[int]]
    writes: tuple[int, ...] = ()
    # Further keyword arguments for check_kernel.
    options: dict[str, Any] = field(default_factory=dict)


Sizes = dict[str, int | Sequence[int]]


def randn(*shape: int, dtype: torch.dtype = torch.bfloat16) -> torch.Tensor:
    return torch.randn(*shape, device=DEVICE).to(dtype)


def randint(low: int, high: int, *shape: int, dtype: torch.dtype = torch.int64) -> torch.Tensor:
    """From `low` up to but not including `high`. An empty range gives `low`."""
    return torch.randint(low, max(high, low + 1), shape, device=DEVICE).to(dtype)


def rows(m: int, n: int, dtype: torch.dtype = torch.bfloat16, count: int = 1) -> tuple[torch.Tensor, ...]:
    return tuple(randn(m, n, dtype=dtype) for _ in range(count))


def converted(value: Any, dtype: torch.dtype) -> Any:
    if isinstance(value, tuple):
        return tuple(converted(item, dtype) for item in value)
    return value.to(dtype) if isinstance(value, torch.Tensor) and value.is_floating_point() else value


def in_f32(operation: Callable[..., Any], **settings: Any) -> Callable[..., Any]:
    """A kernel as most are written: it loads narrow values, works in f32 and rounds once."""

    def kernel(*arguments: Any) -> Any:
        return converted(operation(*converted(arguments, torch.float32), **settings), arguments[0].dtype)

    return kernel


def with_overrun(tensor: torch.Tensor, extra: int) -> torch.Tensor:
    """The tensor's memory and up to `extra` elements after it, as far as its allocation goes."""
    available = tensor.untyped_storage().nbytes() // tensor.element_size() - int(tensor.storage_offset())
    return tensor.as_strided((min(tensor.numel() + extra, available),), (1,))
