"""Which rows of a tensor belong to padding, and so have no meaning."""

import math
from collections.abc import Iterable, Mapping
from typing import Any

import torch
from torch import Tensor

# Arguments of [batch, tokens], and whether they are nonzero for padding. The first that a module takes counts.
MASKS = {"decoder_attention_mask": False, "attention_mask": False, "src_key_padding_mask": True}


def first_given(named: Mapping[str, Any], names: Iterable[str]) -> str:
    """Empty if none of these arguments is given."""
    return next((name for name in names if named.get(name) is not None), "")


def has_decoder(named: Mapping[str, Any]) -> bool:
    return "decoder_input_ids" in named or ("labels" in named and "encoder_outputs" in named)


def is_token_mask(mask: object) -> bool:
    """A mask with negative values is added to scores."""
    if not isinstance(mask, Tensor) or mask.ndim != 2:
        return False
    return not (mask.is_floating_point() and bool((mask < 0).any()))


def padding_of_call(named: Mapping[str, Any], inherited: Tensor | None) -> Tensor | None:
    """True for each token that is padding, as [batch, tokens]. `named` has a module's arguments."""
    name = first_given(named, ["decoder_attention_mask"] if has_decoder(named) else MASKS)
    if not name:
        # A decoder that is given its own tokens and no mask does not have the padding of its encoder.
        has_own_tokens = has_decoder(named) or named.get("input_ids") is not None
        return None if has_own_tokens else inherited
    mask = named[name]
    if not is_token_mask(mask):
        return inherited
    padding: Tensor = mask != 0 if MASKS[name] else mask == 0
    prefix = name.removesuffix("attention_mask")
    tokens = named.get(first_given(named, (f"{prefix}input_ids", f"{prefix}inputs_embeds")))
    if isinstance(tokens, Tensor) and tokens.ndim > 1:
        padding = padding[:, -tokens.shape[1] :]  # The others are in the cache.
    return padding if bool(padding.any()) else None


def padded_elements(padding: Tensor | None, tensor: Tensor) -> Tensor | None:
    """A mask that broadcasts to the tensor, if that has an axis of these tokens."""
    if padding is None:
        return None
    batch, tokens = padding.shape
    shape = tuple(tensor.shape)
    features = 1 if tensor.is_floating_point() else 0
    # Tokens after the batch, merged with it, or after the heads.
    for leading in ((batch, tokens), (batch * tokens,), (batch, 1, tokens)):
        has_heads = len(leading) == 3
        own = (shape[0], 1, shape[2]) if has_heads and len(shape) > len(leading) else shape[: len(leading)]
        if own == leading and len(shape) >= len(leading) + features:
            return padding.to(tensor.device).reshape(*leading, *[1] * (len(shape) - len(leading)))
    return None


def rows_of(flags: Tensor, tensor: Tensor) -> Tensor | None:
    """The flags as a mask that broadcasts to the tensor, if its leading axes have as many rows."""
    for axes in range(tensor.ndim + 1):
        if math.prod(tensor.shape[:axes]) == len(flags) and (axes == tensor.ndim or tensor.shape[axes] > 1):
            return flags.to(tensor.device).reshape(*tensor.shape[:axes], *[1] * (tensor.ndim - axes))
    return None


def without(padding: Tensor | None, tensor: Tensor) -> Tensor:
    return tensor if padding is None else torch.where(padding, tensor.new_zeros(()), tensor)
