"""The noise inside a product, which moving its operands does not show."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from ._replay_formats import ROW, WHOLE, Format, parse_format
from ._replay_noise import deviation
from ._replay_operators import Product

# Elements of a temporary. A head's result may take gigabytes.
MOST_AT_ONCE = 1 << 25


def rounds_in_secret(tensor: Tensor, is_convolution: bool) -> bool:
    """Whether PyTorch's settings let a product of f32 use a narrower format."""
    if tensor.dtype != torch.float32:
        return False
    backends: Any = torch.backends
    if tensor.is_cuda:
        legacy = backends.cudnn if is_convolution else backends.cuda.matmul
        settings = getattr(legacy, "conv", legacy) if is_convolution else legacy
    else:
        legacy, settings = None, getattr(backends.mkldnn, "conv" if is_convolution else "matmul", None)
    precision = getattr(settings, "fp32_precision", None)
    if precision is None:
        return bool(getattr(legacy, "allow_tf32", False))
    return precision in ("tf32", "bf16")


def exactly(function: Any, is_convolution: bool, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """The settings hold for the run too, so they stay as they are, and the reference goes around them through f64."""
    if not rounds_in_secret(args[0], is_convolution):
        return function(*args, **kwargs)
    wide = [each.double() if isinstance(each, Tensor) and each.is_floating_point() else each for each in args]
    result = function(*wide, **kwargs)
    if isinstance(result, Tensor):
        return result.float()
    return tuple(None if each is None else each.float() for each in result)


def unbiased_part(result: Tensor, bias: Tensor | None, is_convolution: bool) -> Tensor:
    """A kernel may round the product before it adds a bias that cancels most of it."""
    if bias is None:
        return result
    # A bias may be a mask of infinities.
    return (result - (bias.view(-1, *[1] * (result.ndim - 2)) if is_convolution else bias)).nan_to_num_(0.0, 0.0, 0.0)


def raise_to_mean_(sample: Tensor, exact: Tensor, input_moves: Tensor, weight_squares: Tensor) -> None:
    """Lets no row of a product's sample move less than it would on average, given the size of each input's move.

    Where all columns of a weight have much in common, as in an output head, a row's noise is nearly one number, which
    is often near zero in a few draws. `weight_squares` has the sum of the squared weights of each input.
    """
    wanted = input_moves.square_().mul_(weight_squares).sum(1, keepdim=True).sqrt_()
    rows = max(MOST_AT_ONCE // sample.shape[1], 1)
    for own, theirs, least in zip(*(torch.split(each, rows) for each in (sample, exact, wanted)), strict=True):
        moves = (own - theirs).nan_to_num_(0.0, 0.0, 0.0)
        lacking = least / torch.linalg.vector_norm(moves, dim=1, keepdim=True) - 1
        own.addcmul_(moves, lacking.nan_to_num_(0.0, 0.0).clamp_(min=0))


def operand_deviation(operand: Tensor, form: Format, is_left: bool, is_weight: bool, is_convolution: bool) -> Tensor:
    """Blocks lie along the axis that is summed."""
    if is_convolution:
        form = form if is_weight else form._replace(block=WHOLE)
        return deviation(operand.flatten(1), form).view(operand.shape)
    rows = operand if is_left or operand.ndim == 1 else operand.mT
    found = deviation(rows, form)
    if is_weight and form.steps and form.block == ROW and rows.ndim > 1:
        found = torch.maximum(found, deviation(rows.mT, form).mT)
    return found if rows is operand else found.mT


def quantisation_noise(
    multiply: Callable[[Sequence[Any]], Tensor],
    product: Product,
    args: Sequence[Any],
    weight_at: int,
    form: Format,
    *,
    is_rounded_already: bool,
    is_convolution: bool,
) -> tuple[Tensor | None, Tensor]:
    """Each result's deviation from quantised weights, and from quantised weights and inputs.

    It is computed and not drawn: a few massive inputs may make most of it, and a few draws would then say little.
    """
    input_at = product.left + product.right - weight_at

    def variance(noisy_at: int, noisy_form: Format) -> Tensor:
        squares = list(args)
        spread = operand_deviation(
            args[noisy_at], noisy_form, noisy_at == product.left, noisy_at == weight_at, is_convolution
        )
        for at in (input_at, weight_at):
            # Some kernels insist on the layout that they were given.
            squares[at] = torch.empty_like(args[at]).copy_(spread if at == noisy_at else args[at]).square_()
        if product.bias is not None and args[product.bias] is not None:
            squares[product.bias] = torch.zeros_like(args[product.bias])
        return multiply(squares).abs_()

    from_inputs = variance(input_at, parse_format(form.inputs))
    if is_rounded_already:
        return None, from_inputs.sqrt_()
    from_weights = variance(weight_at, form)
    both = from_inputs.add_(from_weights).sqrt_()
    return from_weights.sqrt_(), both
