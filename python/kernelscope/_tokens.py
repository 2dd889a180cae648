"""Which tokens one call of a model has: where each is in its sequence, and which are padding.

Arguments are recognised by the names that transformers, vLLM, SGLang and gpt-fast give them.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import torch

POSITION_ARGUMENTS = ("position_ids", "positions", "input_pos")
# Any other argument may be a cache, which knows of earlier tokens.
STATELESS = (torch.Tensor, bool, int, float, str, Mapping, type(None))
DECODER = "decoder_"


class Tokens(NamedTuple):
    # [batch, tokens], or [tokens] where sequences are packed.
    shape: tuple[int, ...]
    # Names in the trace. Either may be empty.
    positions: str
    mask: str
    # How many tokens each of them can attend to, with those in the cache.
    keys: int

    def fit(self, tensor: torch.Tensor) -> bool:
        """Whether the tensor has an axis of these tokens. One of floats also has an axis of features."""
        if tensor.is_nested:
            return False
        shape = tuple(tensor.shape[:-1] if tensor.is_floating_point() else tensor.shape)
        if len(self.shape) == 1:
            return shape[:1] == self.shape or shape[:2] == (1, *self.shape)
        batch, length = self.shape
        # Batch and tokens may share an axis. With one token each, a mask of the keys would pass for that.
        if len(shape) < 2 or (tensor.ndim == 2 and shape[0] == batch * length and shape != (batch, self.keys)):
            return shape[:1] == (batch * length,)
        # The tokens follow the batch, or the heads. A table of positions has one row for the whole batch.
        return shape[0] in (batch, 1) and length in shape[1:3]

    def has_keys(self, tensor: torch.Tensor) -> bool:
        """Whether it looks like attention's scores or mask, whose last axis grows with the cache."""
        return tensor.ndim == 4 and tensor.shape[-2:] == (self.shape[-1], self.keys)


class Given(NamedTuple):
    """The arguments that describe one sequence, by the names of their parameters. Each is empty if there is none."""

    shape: tuple[int, ...]
    device: torch.device
    ids: str
    positions: str
    mask: str


def is_integral(value: object) -> bool:
    return isinstance(value, torch.Tensor) and not (value.is_floating_point() or value.is_complex() or value.is_nested)


def given_tokens(arguments: Mapping[str, Any], prefix: str = "") -> Given | None:
    """None if the call has no tokens that can be recognised. `prefix` is DECODER or empty."""
    ids, embeddings, mask = (prefix + name for name in ("input_ids", "inputs_embeds", "attention_mask"))
    candidates = [prefix + name for name in POSITION_ARGUMENTS if is_integral(arguments.get(prefix + name))]
    has_mask = is_integral(arguments.get(mask)) and arguments[mask].ndim == 2
    carrier = next((name for name in (ids, embeddings) if isinstance(arguments.get(name), torch.Tensor)), "")
    if not carrier and not prefix and (candidates or has_mask):
        carrier = next(name for name, value in arguments.items() if isinstance(value, torch.Tensor))
    if not carrier or arguments[carrier].is_nested:
        return None
    tensor = arguments[carrier]
    shape = tuple(tensor.shape if is_integral(tensor) else tensor.shape[:-1])
    if len(shape) not in (1, 2) or (len(shape) == 1 and not candidates):
        return None
    length = shape[-1]
    positions = next((name for name in candidates if arguments[name].shape in (shape, (length,), (1, length))), "")
    covers = (
        has_mask and len(shape) == 2 and arguments[mask].shape[0] == shape[0] and arguments[mask].shape[1] >= length
    )
    if carrier not in (ids, embeddings) and not positions and not (covers and arguments[mask].shape == shape):
        return None
    return Given(shape, tensor.device, carrier if is_integral(tensor) else "", positions, mask if covers else "")


def is_stateless(arguments: Mapping[str, Any]) -> bool:
    return all(isinstance(value, STATELESS) for value in arguments.values())


def cached_tokens(arguments: Mapping[str, Any]) -> int | torch.Tensor | None:
    """How many tokens came before this call. None if a cache does not say."""
    if is_stateless(arguments):
        return 0
    cache = next((value for value in arguments.values() if hasattr(value, "get_seq_length")), None)
    if cache is None:
        return None
    try:
        count: int | torch.Tensor = cache.get_seq_length()
    except (AttributeError, ValueError):  # Recurrent layers keep no count.
        return None
    return count


def derived_positions(given: Given, mask: torch.Tensor | None, past: int | torch.Tensor | None) -> torch.Tensor | None:
    """Padding takes no position, as in transformers' `generate`."""
    length = given.shape[-1]
    if mask is not None and (past is not None or mask.shape[1] > length):
        return (mask.ne(0).cumsum(-1)[:, mask.shape[1] - length :] - 1).clamp(min=0)
    # Packed sequences are each at a place of their own.
    if past is None or len(given.shape) == 1:
        return None
    before = past.to(given.device) if isinstance(past, torch.Tensor) else past
    return (torch.arange(length, device=given.device) + before).expand(given.shape)
