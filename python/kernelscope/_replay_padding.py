"""Which rows of a tensor belong to padding, and so have no meaning."""

import math
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

# Arguments of [batch, tokens], and whether they are nonzero for padding. The first that a module takes counts.
MASKS = {"decoder_attention_mask": False, "attention_mask": False, "src_key_padding_mask": True}


def padding_of_call(named: Mapping[str, Any], inherited: Tensor | None) -> Tensor | None:
    """True for each token that is padding, as [batch, tokens]. `named` has a module's arguments."""
    has_decoder = "decoder_input_ids" in named or "labels" in named and "encoder_outputs" in named
    name = (
        "decoder_attention_mask" if has_decoder else next((name for name in MASKS if named.get(name) is not None), "")
    )
    mask = named.get(name)
    if mask is None:
        # A decoder that is given its own tokens and no mask does not have the padding of its encoder.
        return None if has_decoder or named.get("input_ids") is not None else inherited
    if not isinstance(mask, Tensor) or mask.ndim != 2 or (mask.is_floating_point() and bool((mask < 0).any())):
        return inherited
    padding = mask != 0 if MASKS[name] else mask == 0
    prefix = name.removesuffix("attention_mask")
    tokens = next(
        (named[key] for key in (f"{prefix}input_ids", f"{prefix}inputs_embeds") if named.get(key) is not None), None
    )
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
