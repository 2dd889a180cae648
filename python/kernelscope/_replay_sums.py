"""The noise of PyTorch's operators that add their terms up in the result's own dtype, one rounding for each."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor


def terms_added_in_place(name: str, args: Sequence[Any], result: Tensor) -> Tensor | None:
    """How many terms each element of the result has, or None if the operator rounds its sum once."""
    if result.numel() == 0:
        return None
    if name == "embedding_dense_backward" and result.is_cpu:
        return torch.bincount(args[1].flatten(), minlength=len(result))[:, None]
    if name == "native_layer_norm_backward" and result.is_cpu and result.numel() < args[0].numel():
        return result.new_full((), args[0].numel() / result.numel())
    if name == "index_add" and result.ndim > 0:
        counts = torch.bincount(args[2].flatten(), minlength=result.shape[args[1]])
        return counts.view([-1 if axis == args[1] % result.ndim else 1 for axis in range(result.ndim)])
    if name == "scatter_add":
        return torch.zeros_like(result).scatter_add_(args[1], args[2], torch.ones_like(args[3]))
    return None


def running_sum_deviation(result: Tensor, terms: Tensor) -> Tensor:
    """In roundings. A partial sum has half of the terms on average, and need not be small where the whole sum is."""
    squares = result.abs().square()
    squares = squares + squares.mean(-1, keepdim=True) if result.ndim else squares
    return (squares * (terms - 1).clamp(min=0) / 2).sqrt_().nan_to_num_(0.0, 0.0)
