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


def token_shape(tensor: torch.Tensor) -> tuple[int, ...]:
    """Of token ids, or of their embeddings."""
    return tuple(tensor.shape if is_integral(tensor) else tensor.shape[:-1])


def covers_tokens(mask: torch.Tensor, shape: tuple[int, ...]) -> bool:
    """A mask also has the tokens that are in the cache."""
    return len(shape) == 2 and mask.shape[0] == shape[0] and mask.shape[1] >= shape[1]


def tokens_of(carrier: str, arguments: Mapping[str, Any], positions: list[str], mask: str) -> Given | None:
    """The tokens of the argument `carrier`, with the mask and the first of the positions if they fit."""
    tensor = arguments[carrier]
    if tensor.is_nested:
        return None
    shape = token_shape(tensor)
    is_packed = len(shape) == 1 and bool(positions)
    if len(shape) != 2 and not is_packed:
        return None
    shapes_of_positions = (shape, shape[-1:], (1, shape[-1]))
    fitting = next((name for name in positions if arguments[name].shape in shapes_of_positions), "")
    if mask and not covers_tokens(arguments[mask], shape):
        mask = ""
    return Given(shape, tensor.device, carrier if is_integral(tensor) else "", fitting, mask)


def tokens_of_first_tensor(arguments: Mapping[str, Any], positions: list[str], mask: str) -> Given | None:
    """An argument of any other name has tokens only if the positions or the mask bear that out."""
    if not positions and not mask:
        return None
    first = next(name for name, value in arguments.items() if isinstance(value, torch.Tensor))
    given = tokens_of(first, arguments, positions, mask)
    if given is None:
        return None
    has_its_mask = given.mask and arguments[given.mask].shape == given.shape
    return given if given.positions or has_its_mask else None


def given_tokens(arguments: Mapping[str, Any], prefix: str = "") -> Given | None:
    """None if the call has no tokens that can be recognised. `prefix` is DECODER or empty."""
    positions = [prefix + name for name in POSITION_ARGUMENTS if is_integral(arguments.get(prefix + name))]
    mask = prefix + "attention_mask"
    if not is_integral(arguments.get(mask)) or arguments[mask].ndim != 2:
        mask = ""
    for carrier in (prefix + "input_ids", prefix + "inputs_embeds"):
        if isinstance(arguments.get(carrier), torch.Tensor):
            return tokens_of(carrier, arguments, positions, mask)
    return None if prefix else tokens_of_first_tensor(arguments, positions, mask)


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
