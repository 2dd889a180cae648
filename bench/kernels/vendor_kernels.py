"""66 right kernels of cuBLAS, cuDNN and PyTorch. As a script, it counts the false alarms of `assert_close` on them."""

import itertools
from collections.abc import Callable
from functools import partial
from typing import Any

import kernelscope as ks
import torch
import torch.nn.functional as F
from corpus import DEVICE, Case, converted, randn, rows
from open_kernels import attention, layer_norm, matrices, softmax, vendor_attention
from torch import Tensor
from torch.nn.attention import SDPBackend

NARROW = (torch.float16, torch.bfloat16)
DTYPES = (torch.float32, *NARROW)
ATTENTIONS = {
    SDPBackend.FLASH_ATTENTION: NARROW,
    SDPBackend.CUDNN_ATTENTION: NARROW,
    SDPBackend.EFFICIENT_ATTENTION: DTYPES,
}
ROW_WISE: dict[str, Callable[..., Tensor]] = {
    "softmax": softmax,
    "layer norm": layer_norm,
    "gelu": F.gelu,
    "sum": partial(torch.sum, dim=-1),
}


def spread_heads(tokens: int, spread: float, dtype: torch.dtype) -> tuple[Tensor, ...]:
    return tuple(randn(1, 2, tokens, 64, dtype=dtype) * spread for _ in range(3))


def images(count: int, side: int, dtype: torch.dtype) -> tuple[Tensor, ...]:
    return randn(count, 64, side, side, dtype=dtype), randn(64, 64, 3, 3, dtype=dtype)


CASES = [
    *(
        Case(
            f"matmul k={k} {dtype}",
            True,
            torch.matmul,
            torch.matmul,
            partial(matrices, dtype=dtype),
            {"m": 64, "n": 64, "k": k},
        )
        for k, dtype in itertools.product((256, 4096, 65536), DTYPES)
    ),
    *(
        Case(
            f"{backend.name} tokens={tokens} spread={spread} {dtype}",
            True,
            partial(vendor_attention, backend),
            attention,
            partial(spread_heads, spread=spread, dtype=dtype),
            {"tokens": tokens},
        )
        for backend, dtypes in ATTENTIONS.items()
        for tokens, spread, dtype in itertools.product((128, 2048, 8192), (1, 3), dtypes)
    ),
    *(
        Case(f"{name} {dtype}", True, function, function, partial(rows, dtype=dtype), {"m": 32, "n": 32768})
        for (name, function), dtype in itertools.product(ROW_WISE.items(), DTYPES)
    ),
    *(
        Case(
            f"convolution {dtype}", True, F.conv2d, F.conv2d, partial(images, dtype=dtype), {"count": (4,), "side": 32}
        )
        for dtype in DTYPES
    ),
]


def fails(actual: Tensor, expected: Tensor, **options: Any) -> str:
    try:
        ks.testing.assert_close(actual, expected, check_dtype=False, **options)
    except AssertionError as failure:
        return str(failure)
    return ""


def main() -> None:
    """The baseline is the reference in the kernel's dtype: unfused for attention, and else the kernel itself."""
    torch.manual_seed(0)
    plain = hinted = with_baseline = missed = 0
    for case in CASES:
        arguments = case.inputs(
            **{name: size if isinstance(size, int) else size[0] for name, size in case.sizes.items()}
        )
        actual, baseline = case.kernel(*arguments), case.reference(*arguments)
        expected = case.reference(*converted(arguments, torch.float64))
        failure, second = fails(actual, expected), fails(actual, expected, baseline=baseline)
        plain, hinted = plain + bool(failure), hinted + ("Rounding could be" in failure)
        with_baseline += bool(second)
        # A baseline must not excuse everything: here the result is 5% too large.
        missed += not fails(actual * 1.05, expected, baseline=baseline)
        if failure:
            print(
                f"{case.name}: the default fails{'' if 'Rounding could be' in failure else ', with no hint'}\n{second}"
            )
    print(f"of {len(CASES)} on {DEVICE}, the default fails {plain}, and names rounding in {hinted}")
    print(f"with a baseline {with_baseline} fail, and {missed} results that are 5% too large pass")


if __name__ == "__main__":
    main()
