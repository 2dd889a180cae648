"""Number formats, by the error that rounding to them causes."""

import functools
import re
from typing import NamedTuple

import torch

from . import _core
from ._borrowed import dtype_name

# The root mean square of a rounding's relative error, over the largest that it can be.
TYPICAL_ROUNDING = 0.42
# Formats of 32 bits and more are summed in themselves, in any order. The verdict allows the same for a stored result.
LONG_SUM = 12
# For `Format.block`: a scale for each row or for each column, and one for all.
ROW, WHOLE = 0, -1
# A block's largest value is about this many times its typical one.
CREST = 2.5


class Format(NamedTuple):
    name: str
    # The root mean square of the error, as a share of each value.
    relative: float = 0.0
    # Set if PyTorch can round to it without a scale.
    dtype: torch.dtype | None = None
    # Of a grid: its steps from zero to the largest value of a block, and that block's length.
    steps: float = 0.0
    block: int = ROW
    # Only of quantised formats: what a product with such weights may round its other operand to.
    inputs: str = ""

    @property
    def is_quantised(self) -> bool:
        return bool(self.inputs)

    @property
    def noise(self) -> float:
        return max(self.relative, CREST / self.steps / 12**0.5 if self.steps else 0.0)


F64 = Format("f64", LONG_SUM * 2**-53, torch.float64)
F32 = Format("f32", LONG_SUM * 2**-24, torch.float32)
F16 = Format("f16", TYPICAL_ROUNDING * 2**-11, torch.float16)
BF16 = Format("bf16", TYPICAL_ROUNDING * 2**-8, torch.bfloat16)
TF32 = Format("tf32", F16.relative)
FP8 = Format("fp8", TYPICAL_ROUNDING * 2**-4, inputs="fp8")
E5M2 = Format("e5m2", TYPICAL_ROUNDING * 2**-3, inputs="e5m2")
FP4 = Format("fp4", TYPICAL_ROUNDING * 2**-2, steps=12, block=32, inputs="fp4")
INT8 = Format("int8", steps=127, inputs="int8")
INT4 = Format("int4", steps=7, block=128, inputs="int8")
# PyTorch's own quantised layers have one scale, and spare a bit of their inputs to avoid overflow.
PER_TENSOR = Format("qint8", steps=127, block=WHOLE, inputs="quint7")
PER_TENSOR_INPUTS = Format("quint7", steps=63, block=WHOLE, inputs="quint7")

SPELLINGS = {
    F64: "float64 double",
    F32: "float32 fp32 float",
    F16: "float16 fp16 half",
    BF16: "bfloat16",
    TF32: "",
    FP8: "e4m3 e4m3fn e4m3fnuz float8_e4m3fn float8_e4m3fnuz",
    E5M2: "e5m2fnuz float8_e5m2 float8_e5m2fnuz",
    FP4: "e2m1 mxfp4 nvfp4 float4_e2m1fn float4_e2m1fn_x2",
    INT8: "i8 u8 uint8",
    INT4: "i4 u4 uint4",
    PER_TENSOR: "quint8",
    PER_TENSOR_INPUTS: "",
}
NAMED = {name: form for form, others in SPELLINGS.items() for name in (form.name, *others.split())}


def ggml_format(name: str) -> Format | None:
    """Q8_0, Q4_K, IQ4_XS, TQ2_0. Their kernels round the other operand to blocks of eight bits."""
    found = re.fullmatch(r"([IT]?)Q([1-8])_([0-9A-Z_]+)", name)
    if not found:
        return None
    inputs = "Q8_0" if found[3] in ("0", "1", "NL") and found[1] != "T" else "Q8_K"
    return Format(name, steps=2 ** (int(found[2]) - 1), block=256 if name == "Q8_K" else 32, inputs=inputs)


@functools.cache
def find_format(name: str) -> Format | None:
    return NAMED.get(name.lower()) or ggml_format(name.upper())


def parse_format(given: object) -> Format:
    name = dtype_name(given)
    if (found := find_format(name)) is None:
        expected = "a dtype such as bf16, or tf32, fp8, fp4, int8, int4, or one of ggml's such as Q4_K"
        raise _core.Error(f'precision: "{_core.printable(name)}" is not a format; expected {expected}')
    return found


@functools.cache
def arithmetic_of(dtype: torch.dtype) -> Format | None:
    """None for a dtype that values are only stored in."""
    found = find_format(dtype_name(dtype.to_real() if dtype.is_complex else dtype))
    return found if found and found.dtype else None


def coarsest(first: Format, *others: Format | None) -> Format:
    for other in others:
        if other is not None and other is not first and other.noise > first.noise:
            first = other
    return first
