"""The formats that a run computes in: seen in its tensors, recognised in its modules, or declared."""

import functools
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import torch

from . import _core
from ._borrowed import dtype_name
from ._names import own_tensors
from ._replay_formats import F64, INT4, INT8, PER_TENSOR, Format, arithmetic_of, coarsest, find_format, parse_format


class Precision(NamedTuple):
    """What holds for the operations up to the run's next tensor. F64 stands for no rounding."""

    # Any operand and result may be rounded to this.
    arithmetic: Format = F64
    # The same for the operands of products alone.
    products: Format = F64
    # The parameters, as far as they are not known by name.
    weights: Format = F64
    # The operands of attention.
    cache: Format = F64
    is_declared: bool = False

    def allowing(self, form: Format | None) -> "Precision":
        if form is None:
            return self
        if form.is_quantised:
            return self._replace(weights=coarsest(self.weights, form))
        if form.dtype is None:
            return self._replace(products=coarsest(self.products, form))
        return self._replace(arithmetic=coarsest(self.arithmetic, form))


class Declarations:
    """The `precision` of a replay: one format, or a mapping from globs to formats."""

    def __init__(self, precision: object) -> None:
        rules = precision if isinstance(precision, Mapping) else {} if precision is None else {"*": precision}
        self.rules = [(str(glob), parse_format(form)) for glob, form in rules.items()]
        self.unused = {glob for glob, _ in self.rules}
        self.matching = functools.cache(self.find_matching)

    def find_matching(self, name: str) -> set[int]:
        found = {at for at, (glob, _) in enumerate(self.rules) if glob == name or _core.matches_globs(glob, name)}
        self.unused -= {self.rules[at][0] for at in found}
        return found

    def applied(self, precision: Precision, *names: str) -> Precision:
        """The last rule that matches one of the names wins."""
        matches = [at for name in names for at in self.matching(name)] if self.rules else []
        if not matches:
            return precision
        glob, form = self.rules[max(matches)]
        # Most quantised models leave attention alone, so only a rule that ends in its module's name covers it.
        if form.is_quantised and not glob.endswith("*"):
            precision = precision._replace(cache=coarsest(precision.cache, form))
        return precision.allowing(form)._replace(is_declared=True)


def plain_parts(tensor: Any) -> Iterator[torch.Tensor]:
    """A quantised tensor subclass keeps its codes in tensors of its own."""
    if not hasattr(tensor, "__tensor_flatten__"):
        yield tensor
        return
    for name in tensor.__tensor_flatten__()[0]:
        if isinstance(part := getattr(tensor, name), torch.Tensor):
            yield from plain_parts(part)


def quantised_format(module: torch.nn.Module, weight: torch.Tensor) -> Format | None:
    """The format of whatever tensor in a module of the run has the size of that weight of the reference, in codes."""
    if "_packed_params" in module._modules or "_packed_params" in vars(module):
        return PER_TENSOR
    for _, tensor in own_tensors("", module):
        for part in plain_parts(tensor):
            bits = 8 * part.element_size() * part.numel() / weight.numel()
            if part.is_floating_point() and part.element_size() == 1 and bits in (4, 8):
                return find_format(dtype_name(part.dtype))
            if not part.is_floating_point() and part.dtype != torch.bool and bits in (4, 8):
                return INT8 if bits == 8 else INT4
    return None


def formats_of_namesakes(
    reference: Mapping[str, torch.nn.Module], run: Mapping[str, torch.nn.Module]
) -> dict[str, Format]:
    """How a live run stores each weight of the reference."""
    formats = {}
    for name, module in reference.items():
        if name not in run:
            continue
        theirs = dict(own_tensors(name, run[name]))
        for path, weight in own_tensors(name, module):
            is_matrix = weight.is_floating_point() and weight.ndim > 1 and weight.numel() > 0
            form = quantised_format(run[name], weight) if is_matrix and isinstance(weight, torch.nn.Parameter) else None
            if form := form or (arithmetic_of(theirs[path].dtype) if path in theirs else None):
                formats[path] = form
    return formats
