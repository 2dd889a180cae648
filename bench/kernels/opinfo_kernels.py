"""PyTorch's operators, from its own OpInfo list, each against itself in f64. It needs the package expecttest.

Element-wise operators get sizes that vary. The others get the largest of OpInfo's sample calls.
"""

import itertools
from functools import partial
from typing import Any

import torch
from corpus import DEVICE, Case, Sizes, rows
from torch.testing._internal.common_methods_invocations import op_db
from torch.testing._internal.opinfo.core import BinaryUfuncInfo, ReductionOpInfo, UnaryUfuncInfo
from torch.utils._pytree import tree_leaves

DTYPES = (torch.float32, torch.bfloat16, torch.float16)
ROWS: Sizes = {"m": 8, "n": 64}
SAMPLES_SEEN = 12
OTHERS = """addmm addmv baddbmm bmm cross cumprod cumsum dot einsum gather index_add index_select kron lerp log_softmax
logcumsumexp logsumexp matmul max median min mv outer scatter_add softmax sort topk tril var_mean where"""
# Their results are random, complex, or defined by the dtype, so that the same call in f64 is no reference.
WITHOUT_REFERENCE = """dropout rrelu fractional_max_pool multi_head_attention scaled_dot_product complex polar nextafter
frexp chalf cfloat cdouble nan_to_num hash_tensor gumbel"""
# These update their running statistics, which are among the further arguments or the keywords.
WRITES = {"nn.functional.batch_norm": (1,), "nn.functional.instance_norm": (2,)}


def is_chosen(op: Any) -> bool:
    if op.name.startswith(("_", "special.", "masked.", "jiterator")):
        return False
    if DEVICE == "cuda" and op.name == "nn.functional.binary_cross_entropy":
        return False  # It crashes the device for a value that is no probability.
    if any(word in op.name for word in WITHOUT_REFERENCE.split()):
        return False
    is_family = isinstance(op, UnaryUfuncInfo | BinaryUfuncInfo | ReductionOpInfo)
    return is_family or op.name.startswith("nn.functional.") or op.name in OTHERS.split()


def samples_of(op: Any, dtype: torch.dtype) -> Any:
    """`op.sample_inputs` would set the seed, and walk the stack."""
    return op.sample_inputs_func(op, DEVICE, dtype, False)


def elements_in(op: Any, sample: Any) -> int:
    """A call whose results are all zero or not finite counts for nothing."""
    if not tree_leaves(op(sample.input, *sample.args, **sample.kwargs))[0].nan_to_num(0, 0, 0).any():
        return 0
    return sum(each.numel() for each in tree_leaves((sample.input, sample.args)) if isinstance(each, torch.Tensor))


def sample_call(op: Any, dtype: torch.dtype, chosen: dict[str, int]) -> tuple[Any, ...]:
    if not chosen:
        counts = enumerate(elements_in(op, each) for each in samples_of(op, dtype))
        usable = dict(itertools.islice(((at, count) for at, count in counts if count), SAMPLES_SEEN))
        chosen["at"] = max(usable, key=usable.__getitem__, default=0)
    sample = next(itertools.islice(samples_of(op, dtype), chosen["at"], None))
    return sample.input, tuple(sample.args), sample.kwargs


def element_wise_call(op: Any, dtype: torch.dtype, m: int, n: int) -> tuple[Any, ...]:
    first, *others = rows(m, n, dtype, 2 if isinstance(op, BinaryUfuncInfo) else 1)
    low, high = getattr(op, "domain", (None, None))
    if low is not None:
        first = low + (first.abs() if high is None else (high - low) * first.sigmoid())
    keywords = op.sample_kwargs(DEVICE, dtype, first)[0] if isinstance(op, UnaryUfuncInfo) else {}
    return first, tuple(others), keywords


def call(op: Any, first: Any, others: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
    return op(first, *others, **keywords)


def case_for(op: Any, dtype: torch.dtype) -> Case:
    name, function = f"{op.name}{op.variant_test_name and '.' + op.variant_test_name} {dtype}", partial(call, op)
    if isinstance(op, UnaryUfuncInfo | BinaryUfuncInfo) and not op.name.startswith(("nn.", "polygamma")):
        return Case(name, True, function, function, partial(element_wise_call, op, dtype), ROWS)
    return Case(name, True, function, function, partial(sample_call, op, dtype, {}), {}, WRITES.get(op.name, ()))


OPERATORS: list[Any] = [op for op in op_db if is_chosen(op)]
CASES = [
    case_for(op, dtype)
    for op, dtype in itertools.product(OPERATORS, DTYPES)
    if {dtype, torch.float64} <= set(op.supported_dtypes(DEVICE))
    and next(iter(samples_of(op, dtype)), None) is not None
]
