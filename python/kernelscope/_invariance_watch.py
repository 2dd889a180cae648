"""Lists the operators that a run dispatches, with their places in the model and what made their operands."""

import dataclasses
import functools
import sys
import weakref
from collections.abc import Sequence
from types import FrameType
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

from ._invariance_bits import Fingerprint, fingerprint_of, is_readable
from ._names import own_modules, own_tensors, unwrapped
from ._operators import ALLOCATES, REPLACES, is_library_code, tensors_among
from ._replay_operators import Does, Operator, operator_of

# The host memory for copies of results. With a copy, a difference can be measured, and undone to look for the next.
KEPT_BYTES = 1 << 30
MODULE_CALL = torch.nn.Module._call_impl.__code__
ALLOCATIONS = ALLOCATES | {"empty_permuted"}


class Site(NamedTuple):
    operator: str
    module: str
    file: str
    line: int


class Source(NamedTuple):
    operation: int
    result: int


@dataclasses.dataclass
class Value:
    """An operand or a result."""

    dtype: torch.dtype
    shape: tuple[int, ...]
    # All that wrote to an operand's memory in this run, and its name if the model holds it.
    sources: tuple[Source, ...] = ()
    name: str = ""
    fingerprint: Fingerprint | None = None
    copy: Tensor | None = None


class Scalar(NamedTuple):
    value: Any
    # Whether it may be a length, which grows with the batch.
    is_size: bool


@dataclasses.dataclass
class Operation:
    index: int
    site: Site
    does: Does
    operands: list[Value]
    scalars: dict[str, Scalar]
    # Its results are not yet written when it returns, as with `empty` or a collective.
    is_opaque: bool = False
    results: list[Value] = dataclasses.field(default_factory=list)


class Signature(NamedTuple):
    operator: Operator
    sizes: frozenset[str]
    # The parameters whose values it does not look at.
    unread: frozenset[str]


@functools.cache
def signature_of(function: Any) -> Signature:
    if isinstance(function, torch._ops.HigherOrderOperator):
        return Signature(Operator(function.__name__, Does.COMPUTE, (), (), False), frozenset(), frozenset())
    operator, parameters = operator_of(function), function._schema.arguments
    unread = {each.name for each in parameters if each.is_out}
    if operator.name in REPLACES or operator.name.endswith("_like") or operator.name.startswith("new_"):
        unread.add("self")
    if operator.does is Does.DRAW:
        unread.update(operator.parameters[at] for at in operator.targets)
    return Signature(
        operator, frozenset(each.name for each in parameters if "int" in str(each.type)), frozenset(unread)
    )


def is_scalar(value: object) -> bool:
    if isinstance(value, list | tuple):
        return all(map(is_scalar, value))
    return isinstance(value, int | float | complex | str)


def shape_of(tensor: Tensor) -> tuple[int, ...]:
    return () if tensor.is_nested else tuple(tensor.shape)


def is_generated(frame: FrameType) -> bool:
    """The compiler writes a new file for each shape, so its lines would pair with none of another run."""
    is_graph = frame.f_code.co_filename.startswith("<eval_with_key>")
    return is_graph or str(frame.f_globals.get("__name__")).startswith("torch._inductor")


def is_capturing() -> bool:
    return torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing()  # type: ignore[no-untyped-call, unused-ignore]


def fresh_results(returned: object, written: list[Tensor], arguments: list[Tensor]) -> list[Tensor]:
    """Without views: in inference mode an operator such as `reshape` arrives before it has chosen to be one."""
    taken = {id(tensor.untyped_storage()) for tensor in arguments if is_readable(tensor)}
    results = tensors_among([returned])
    return [each for each in results if not is_readable(each) or id(each.untyped_storage()) not in taken] + written


class Watch(TorchDispatchMode):
    """It sets no hooks, since they would turn off fused paths and make compiled code compile again.

    With `clears`, it fills new memory with zeros. A kernel that is handed its output then has equal inputs in both
    runs, but a read of uninitialised memory does not show.
    """

    supports_higher_order_operators = True

    def __init__(self, clears: bool) -> None:
        super().__init__()  # type: ignore[no-untyped-call, unused-ignore]
        self.clears = clears
        self.operations: list[Operation] = []
        self.sources: weakref.WeakKeyDictionary[torch.UntypedStorage, tuple[Source, ...]] = weakref.WeakKeyDictionary()
        self.tensor_names: weakref.WeakKeyDictionary[torch.UntypedStorage, str] = weakref.WeakKeyDictionary()
        self.module_names: dict[int, str] = {}
        # Kept alive, so that no other module gets one of their ids.
        self.named_models: list[torch.nn.Module] = []

    @classmethod
    def ignore_compile_internals(cls) -> bool:
        """Compiled code then runs as it does unwatched, and not eagerly."""
        return True

    def before(self, operation: Operation, operands: list[Tensor]) -> None:
        raise NotImplementedError

    def after(self, operation: Operation, results: list[Tensor]) -> None:
        raise NotImplementedError

    def learn_names(self, outermost: torch.nn.Module) -> None:
        self.named_models.append(outermost)
        self.module_names[id(outermost)] = type(unwrapped(outermost)).__name__
        for path, module in own_modules(outermost):
            kind = type(module).__name__
            self.module_names.setdefault(id(module), f"{path} ({kind})" if path else kind)
            for name, tensor in own_tensors(path, module):
                if not torch.nn.parameter.is_lazy(tensor) and is_readable(tensor):
                    self.tensor_names.setdefault(tensor.untyped_storage(), name)

    def site_of(self, operator: str, frame: FrameType | None) -> Site:
        file, line = "", 0
        modules: list[torch.nn.Module] = []
        while frame is not None and not (file and modules and id(modules[-1]) in self.module_names):
            if frame.f_code is MODULE_CALL:
                modules.append(frame.f_locals["self"])
            elif not (file or is_library_code(frame) or is_generated(frame)):
                file, line = frame.f_code.co_filename, frame.f_lineno
            frame = frame.f_back
        if not modules:
            node = torch._C._current_autograd_node()  # type: ignore[attr-defined, unused-ignore]
            return Site(operator, node.name() if node else "", file, line)
        if id(modules[-1]) not in self.module_names:
            self.learn_names(modules[-1])
        # A module that is no part of the model, such as a wrapped function, takes the name of its caller.
        return Site(operator, next(filter(None, map(self.module_names.get, map(id, modules)))), file, line)

    def operand(self, tensor: Tensor) -> Value:
        value = Value(tensor.dtype, shape_of(tensor))
        if is_readable(tensor):
            value.sources = self.sources.get(tensor.untyped_storage(), ())
            value.name = self.tensor_names.get(tensor.untyped_storage(), "")
        return value

    def begin(self, operator: str, does: Does, read: list[Tensor], scalars: dict[str, Scalar]) -> Operation:
        site, operands = self.site_of(operator, sys._getframe()), [self.operand(tensor) for tensor in read]
        operation = Operation(len(self.operations), site, does, operands, scalars)
        self.before(operation, read)
        return operation

    def end(self, operation: Operation, results: list[Tensor]) -> None:
        if not results:
            return
        self.operations.append(operation)
        for at, tensor in enumerate(results):
            operation.results.append(Value(tensor.dtype, shape_of(tensor)))
            if is_readable(tensor):
                storage = tensor.untyped_storage()
                self.sources[storage] = (*self.sources.get(storage, ()), Source(operation.index, at))
        if not operation.is_opaque:
            self.after(operation, results)

    def __torch_dispatch__(self, function: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if any(hasattr(each, "__tensor_flatten__") for each in types):
            return NotImplemented  # The wrapper then dispatches operators on the plain tensors that it holds.
        operator, sizes, unread = signature_of(function)
        if operator.does is Does.NOTHING or is_capturing():
            return function(*args, **kwargs)
        named = dict(zip(operator.parameters or map(str, range(len(args))), args, strict=False)) | kwargs
        is_opaque = operator.name in ALLOCATIONS or operator.does is Does.COMMUNICATE
        read = [] if is_opaque else tensors_among(value for name, value in named.items() if name not in unread)
        scalars = {name: Scalar(value, name in sizes) for name, value in named.items() if is_scalar(value)}
        operation = self.begin(str(function), operator.does, read, scalars)
        operation.is_opaque = is_opaque
        returned = function(*args, **kwargs)
        if self.clears and operator.name in ALLOCATIONS and is_readable(returned):
            returned.untyped_storage().fill_(0)
        written = tensors_among(named.get(operator.parameters[at]) for at in operator.targets)
        self.end(operation, fresh_results(returned, written, tensors_among(named.values())))
        return returned


class Recording(Watch):  # type: ignore[no-untyped-call, unused-ignore]
    """Takes a fingerprint of every tensor, and copies of the results from operation `keep_from` on while they fit."""

    def __init__(self, clears: bool, keep_from: int) -> None:
        super().__init__(clears)
        self.keep_from = keep_from
        self.room = KEPT_BYTES

    def before(self, operation: Operation, operands: list[Tensor]) -> None:
        for value, tensor in zip(operation.operands, operands, strict=True):
            value.fingerprint = fingerprint_of(tensor)

    def after(self, operation: Operation, results: list[Tensor]) -> None:
        for value, tensor in zip(operation.results, results, strict=True):
            value.fingerprint = fingerprint_of(tensor)
            if value.fingerprint and operation.index >= self.keep_from and tensor.nbytes <= self.room:
                value.copy = tensor.detach().to("cpu", copy=True)
                self.room -= tensor.nbytes
