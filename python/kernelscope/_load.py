"""Files, folders and traces as NumPy arrays."""

import os
import warnings
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

from . import _core
from ._borrowed import dtype_name

if TYPE_CHECKING:
    from numpy.typing import NDArray

Path: TypeAlias = str | os.PathLike[str]

# The others are NumPy's own, with the first letter spelled out.
ML_DTYPES = {
    "bf16": "bfloat16",
    "e4m3fn": "float8_e4m3fn",
    "e4m3fnuz": "float8_e4m3fnuz",
    "e5m2": "float8_e5m2",
    "e5m2fnuz": "float8_e5m2fnuz",
    "e8m0": "float8_e8m0fnu",
    "e2m3": "float6_e2m3fn",
    "e3m2": "float6_e3m2fn",
    "e2m1": "float4_e2m1fn",
    "i4": "int4",
    "u4": "uint4",
}
NUMPY_KINDS = {"f": "float", "i": "int", "u": "uint", "b": "b"}


def numpy_dtype(name: str) -> Any:
    import ml_dtypes
    import numpy as np

    return np.dtype(getattr(ml_dtypes, ML_DTYPES[name]) if name in ML_DTYPES else NUMPY_KINDS[name[0]] + name[1:])


class Owned:
    """Offers the memory to NumPy, which keeps this object, and so the memory, for as long as the array lives."""

    def __init__(self, values: dict[str, Any], itemsize: int) -> None:
        self.owner = values["owner"]
        self.__array_interface__ = {
            "version": 3,
            "data": (values["address"], True),
            "typestr": f"=u{itemsize}",
            "shape": values["shape"],
            "strides": tuple(stride * itemsize for stride in values["strides"]),
        }


def array_of(tensor: dict[str, Any]) -> "NDArray[Any]":
    import numpy as np

    values = tensor["stored"].read()
    dtype = numpy_dtype(values["dtype"])
    is_empty = 0 in values["shape"]
    array = np.empty(values["shape"], dtype) if is_empty else np.asarray(Owned(values, dtype.itemsize)).view(dtype)
    if tensor["attributes"].get("complex") == "true" and values["dtype"] in ("f32", "f64"):
        array = np.ascontiguousarray(array).view(f"c{2 * dtype.itemsize}")[..., 0]
    array.flags.writeable = False
    return array


class Tensors(Mapping[str, "NDArray[Any]"]):
    """Read-only arrays by name, each copied from its file on demand. The order is that of execution if `ordered`."""

    def __init__(self, fields: dict[str, Any]) -> None:
        self.format: str = fields["format"]
        self.ordered: bool = fields["ordered"]
        self.attributes: dict[str, str] = fields["attributes"]
        self.warnings: tuple[str, ...] = fields["warnings"]
        several_ranks = len({tensor["rank"] for tensor in fields["tensors"]}) > 1
        self._tensors: dict[str, dict[str, Any]] = {}
        for tensor in fields["tensors"]:
            has_rank = several_ranks and tensor["rank"] is not None
            name = f"rank{tensor['rank']}/{tensor['name']}" if has_rank else tensor["name"]
            if self._tensors.setdefault(name, tensor) is not tensor:
                raise _core.Error(f'load: two tensors are named "{_core.printable(name)}"')

    def __getitem__(self, name: str) -> "NDArray[Any]":
        return array_of(self._tensors[name])

    def __contains__(self, name: object) -> bool:
        return name in self._tensors

    def __iter__(self) -> Iterator[str]:
        return iter(self._tensors)

    def __len__(self) -> int:
        return len(self._tensors)

    def __repr__(self) -> str:
        names = list(self._tensors)
        shown = names if len(names) <= 8 else [*names[:4], "...", *names[-3:]]
        return f"<{self.format}, {len(names)} tensors: {_core.printable(', '.join(shown))}>"

    def attributes_of(self, name: str) -> dict[str, str]:
        """What else the file says of one tensor, such as "step", "source" and "valid_rows"."""
        return dict(self._tensors[name]["attributes"])


def load(path: Path, *, dtype: object = None, shape: Sequence[int] | None = None) -> Tensors:
    """Opens any file or folder that the command line reads. `dtype` and `shape` describe files that do not.

    Skipped files and lost tensors are reported as RuntimeWarning.
    """
    tensors = Tensors(_core.load(os.fsdecode(path), None if dtype is None else dtype_name(dtype), shape))
    for text in tensors.warnings:
        warnings.warn(_core.printable(text), RuntimeWarning, stacklevel=2)
    return tensors
