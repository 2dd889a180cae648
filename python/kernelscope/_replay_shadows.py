"""Runs each operator of the reference once exactly, and again as right implementations in the run's precision might.

The results of the second kind are its shadows: their operands are moved by a rounding, and so are they. They share the
reference's weights, its control flow and its choices, so its code runs only once.
"""

import contextlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils import _python_dispatch

from ._core import Error
from ._operators import tensors_among
from ._replay_attention import Attention, softmax_samples, unfused_attention
from ._replay_choices import choose, near_threshold
from ._replay_formats import F16, F32, F64, INT4, INT8, Format, arithmetic_of, coarsest
from ._replay_memory import (
    CONSTANT,
    Level,
    Mark,
    Memories,
    Memory,
    Origin,
    Tie,
    copy_of_storage,
    has_storage,
    merged,
    view_like,
)
from ._replay_noise import Noise, deviation, is_inexact
from ._replay_operators import DROPOUTS, GATHERS, PRODUCTS, Does, Operator, operator_of
from ._replay_precision import Precision
from ._replay_products import exactly, quantisation_noise, raise_to_mean_, unbiased_part
from ._replay_sums import running_sum_deviation, terms_added_in_place


class Operation(NamedTuple):
    function: Any
    operator: Operator
    args: Sequence[Any]
    kwargs: Mapping[str, Any]
    # By the id of each tensor among the arguments.
    memories: Mapping[int, Memory]
    origin: Origin
    samples: int

    def named(self) -> dict[str, Any]:
        return {**dict(zip(self.operator.parameters, self.args, strict=False)), **self.kwargs}

    def run(self) -> Any:
        return self.function(*self.args, **self.kwargs)

    @property
    def is_convolution(self) -> bool:
        return self.operator.name == "convolution"

    def exact_product(self, args: Sequence[Any]) -> Tensor:
        return exactly(self.function, self.is_convolution, args, self.kwargs)  # type: ignore[no-any-return]

    def origin_at(self, place: int) -> Origin:
        return self.memories[id(self.args[place])].origin

    def targets(self) -> list[Tensor]:
        named = self.named()
        return tensors_among(named.get(self.operator.parameters[at]) for at in self.operator.targets)

    def sample_count(self) -> int:
        return max([self.samples, *(len(memory.shadows) for memory in self.memories.values())])

    def with_tensors(self, change: Callable[[Tensor], Tensor]) -> "Operation":
        kwargs = {key: changed(value, change) for key, value in self.kwargs.items()}
        return self._replace(args=[changed(each, change) for each in self.args], kwargs=kwargs)


class ProductFormats(NamedTuple):
    arithmetic: Format
    operands: Format
    weights: Format = F64
    may_be_quantised: bool = False


def is_weight(origin: Origin) -> bool:
    return origin.level < Level.ACTIVATION and bool(origin.weights)


def changed(value: Any, change: Callable[[Tensor], Tensor]) -> Any:
    if isinstance(value, list | tuple) and any(isinstance(each, Tensor) for each in value):
        return [changed(each, change) for each in value]
    return change(value) if isinstance(value, Tensor) else value


def laid_out_like(result: Tensor, shadow: Tensor) -> Tensor:
    same_size = shadow.untyped_storage().nbytes() == result.untyped_storage().nbytes()
    if same_size and shadow.stride() == result.stride() and shadow.storage_offset() == result.storage_offset():
        return shadow
    storage = copy_of_storage(result)
    view_like(result, storage).copy_(shadow)
    return storage


class Shadows(_python_dispatch.TorchDispatchMode):
    """`precision` gives what holds for the next operator, and `integers` what the run shows next."""

    def __init__(
        self,
        memories: Memories,
        precision: Callable[[], Precision],
        integers: Callable[[], Iterable[Tensor]],
        weight_format: Callable[[str], Format | None],
        from_run: frozenset[str],
        samples: int,
    ) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.memories, self.precision, self.integers = memories, precision, integers
        self.weight_format, self.from_run = weight_format, from_run
        # After a product with quantised weights there are as many again, for which it has quantised its inputs too.
        self.samples = samples
        self.noise = Noise()
        self.operations = 0
        self.followed_choices = 0
        self.drew_random_numbers = False
        self.handlers = {
            Does.MULTIPLY: self.multiply,
            Does.ATTEND: self.attend,
            Does.NORMALISE: self.normalise,
            Does.CHOOSE: self.choose,
            Does.COMPARE: self.compare,
            Does.LOOK_UP: self.look_up,
            Does.DRAW: self.draw,
        }

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        """Hiding the mode from the compiler would import the compiler, which takes seconds."""
        return False

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        """Entering the mode would also set a flag for all threads, under which a compiled run would be eager."""
        _python_dispatch._push_mode(self)
        try:
            yield
        finally:
            _python_dispatch._pop_mode()

    def __torch_dispatch__(self, function: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        operator = operator_of(function)
        if operator.does in (Does.NOTHING, Does.CREATE):
            return function(*args, **kwargs)
        if operator.does is Does.DELEGATE:
            with self.watching():
                return function.decompose(*args, **kwargs)
        tensors = tensors_among((*args, *kwargs.values()))
        memories = {id(tensor): self.memories.of(tensor) for tensor in tensors}
        origin = merged(memory.origin for memory in memories.values())
        if origin is not CONSTANT or operator.does in (Does.MULTIPLY, Does.LOOK_UP):
            marks = origin.marks | (Mark.DECLARED if self.precision().is_declared else Mark.NONE)
            origin = origin._replace(operations=origin.operations | 1 << self.operations, marks=marks)
            self.operations += 1
        operation = Operation(function, operator, args, kwargs, memories, origin, self.samples)
        is_plain = all(has_storage(tensor) and tensor.numel() > 0 for tensor in tensors)
        handler = self.handlers.get(operator.does) if is_plain or operator.does is Does.DRAW else None
        return (handler or self.compute)(operation)

    def arithmetic_for(self, origin: Origin, dtype: torch.dtype) -> Format:
        run = self.precision().arithmetic
        if origin.level is Level.TABLE and run is not F64:
            run = F32
        return coarsest(run, arithmetic_of(dtype))

    def format_of_weights(self, origin: Origin) -> Format:
        unnamed = self.precision().weights if origin.level is Level.PARAMETER else F64
        return coarsest(unnamed, *map(self.weight_format, origin.weights))

    def samples_of(self, tensor: Tensor, memory: Memory, count: int, form: Format | None = None) -> list[Tensor]:
        """What right implementations might read for the tensor, in an operator that computes in `form`."""
        if memory.shadows:
            return [view_like(tensor, memory.shadows[at % len(memory.shadows)]) for at in range(count)]
        origin = memory.origin
        if not is_inexact(tensor) or tensor.element_size() < F32.dtype.itemsize or not has_storage(tensor):  # type: ignore[union-attr]
            return [tensor] * count
        form = form or self.arithmetic_for(origin, tensor.dtype)
        if origin.level is Level.ACTIVATION:
            return [self.noise.shaken(tensor, form) for _ in range(count)]
        if not origin.weights:
            return [tensor] * count
        stored = self.format_of_weights(origin)
        read_as = form if origin.level is Level.PARAMETER else F64
        return [self.noise.rounded(tensor, read_as if stored.is_quantised else coarsest(read_as, stored))] * count

    def variants(self, operation: Operation, form: Format | None = None) -> Iterator[Operation]:
        """The operation with each sample of its operands."""
        count = operation.sample_count()
        samples: dict[int, list[Tensor]] = {}

        def sample(tensor: Tensor, at: int) -> Tensor:
            if tensor.dtype == torch.bool and not operation.operator.takes_other_masks:
                return tensor
            if id(tensor) not in samples:
                samples[id(tensor)] = self.samples_of(tensor, operation.memories[id(tensor)], count, form)
            return samples[id(tensor)][at]

        for at in range(count):
            yield operation.with_tensors(lambda tensor, at=at: sample(tensor, at))  # type: ignore[misc]

    def remember(self, result: Tensor, origin: Origin, shadows: Iterable[Tensor] = ()) -> None:
        if not is_inexact(result) and origin.level is not Level.TABLE:
            origin = origin._replace(level=Level.TABLE)
        if has_storage(result):
            self.memories.assign(result, Memory(origin, tuple(laid_out_like(result, each) for each in shadows)))

    def is_noisy(self, operation: Operation, results: Sequence[Tensor]) -> bool:
        operator = operation.operator
        has_shadows = any(memory.shadows for memory in operation.memories.values())
        if not operation.memories or operator.does not in (Does.MOVE, Does.COMPUTE):
            return False
        if not any(is_inexact(each) and each.element_size() >= 4 and has_storage(each) for each in results):
            operands = tensors_among(operation.args)
            are_masks = all(each.dtype == torch.bool for each in (*results, *operands))
            return has_shadows and operator.takes_other_masks and are_masks
        return has_shadows or operator.does is Does.COMPUTE

    def round_results(self, operation: Operation, results: Iterable[Tensor]) -> Origin:
        origin = operation.origin
        for result in results:
            if operation.operator.does is Does.COMPUTE and is_inexact(result):
                form = self.arithmetic_for(origin, result.dtype)
                self.noise.shake_(result, form)
                if (terms := terms_added_in_place(operation.operator.name, operation.args, result)) is not None:
                    self.noise.move_(result, running_sum_deviation(result, terms), form.relative)
                # The lowest number, as a mask has it, must not become infinite.
                if operation.operator.name == "add" and origin.level is Level.ACTIVATION and not result.is_complex():
                    result.clamp_(min=torch.finfo(result.dtype).min)
                origin = origin._replace(arithmetic=coarsest(origin.arithmetic, form))
        return origin

    def compute(self, operation: Operation) -> Any:
        if operation.operator.targets:
            return self.compute_in_place(operation)
        if operation.operator.name == "convolution_backward":
            result = exactly(operation.function, True, operation.args, operation.kwargs)
        else:
            result = operation.run()
        results, origin = tensors_among((result,)), operation.origin
        shadows = []
        if self.is_noisy(operation, results):
            for variant in self.variants(operation):
                shadows.append(tensors_among((variant.run(),)))
                origin = self.round_results(operation, shadows[-1])
        if operation.operator.name in GATHERS and origin.marks & Mark.CHOSEN:
            origin = origin._replace(marks=origin.marks | Mark.GATHERED)
        for at, each in enumerate(results):
            keeps_shadows = is_inexact(each) or each.dtype == torch.bool
            self.remember(each, origin, [sample[at] for sample in shadows] if keeps_shadows else ())
        return result

    def write_shadows(self, operation: Operation, targets: list[Tensor]) -> Origin:
        """Runs an operator that writes to its targets on their shadows, or drops those if it adds no noise."""
        origin = operation.origin
        # An empty target of `out=` is about to get other memory.
        if not self.is_noisy(operation, targets) or not all(has_storage(each) and each.numel() > 0 for each in targets):
            for target in targets:
                operation.memories[id(target)].shadows = ()
            return origin
        count = operation.sample_count()
        for target in targets:
            memory = operation.memories[id(target)]
            held = memory.shadows or (target,)
            more = (copy_of_storage(held[at % len(held)]) for at in range(len(memory.shadows), count))
            memory.shadows = (*memory.shadows, *more)
        for variant in self.variants(operation):
            variant.run()
            origin = self.round_results(operation, variant.targets())
        return origin

    def compute_in_place(self, operation: Operation) -> Any:
        targets = operation.targets()
        origin = self.write_shadows(operation, targets)
        result = operation.run()
        for target in targets:
            own = origin if is_inexact(target) else origin._replace(level=Level.TABLE)
            shadows = operation.memories[id(target)].shadows
            self.memories.assign(
                target, Memory(own, shadows if is_inexact(target) or target.dtype == torch.bool else ())
            )
        for other in tensors_among((result,)):
            if not any(other is target for target in targets):
                self.remember(other, origin)
        return result

    def draw(self, operation: Operation) -> Any:
        if operation.operator.name in DROPOUTS:
            raise self.dropout_error()
        self.drew_random_numbers = True
        result = operation.run()
        for each in tensors_among((result,)):
            self.remember(each, operation.origin._replace(marks=operation.origin.marks | Mark.RANDOM))
        return result

    def dropout_error(self) -> Error:
        where = f' in "{self.memories.module_name}"' if self.memories.module_name else ""
        return Error(f"replay: dropout is on{where} of the reference, so it has no single right result; call eval()")

    def look_up(self, operation: Operation) -> Tensor:
        """Only the rows that are looked up are rounded."""
        table = operation.memories[id(operation.args[0])]
        if table.shadows or table.origin.level is Level.ACTIVATION or not is_inexact(operation.args[0]):
            return self.compute(operation._replace(operator=operation.operator._replace(does=Does.MOVE)))  # type: ignore[no-any-return]
        result: Tensor = operation.run()
        stored = self.format_of_weights(table.origin)
        shadows = [each.clone() for each in self.samples_of(result, table, self.samples)]
        if stored.is_quantised and not table.origin.weights <= self.from_run:
            shadows = [self.noise.move_(each, deviation(result, stored)) for each in shadows]
        origin = operation.origin._replace(level=Level.ACTIVATION, operands=coarsest(operation.origin.operands, stored))
        self.remember(result, origin, shadows)
        return result

    def attention_formats(self, origin: Origin, dtype: torch.dtype) -> tuple[Format, Format]:
        """What it computes in, and what its operands are kept in. Kernels for a quantised cache compute in f16."""
        precision = self.precision()
        cache = precision.cache
        form = coarsest(self.arithmetic_for(origin, dtype), precision.products, F16 if cache.is_quantised else cache)
        return form, coarsest(form, cache)

    def narrowed(self, operation: Operation, variant: Operation, places: Iterable[int], form: Format) -> list[Any]:
        """The variant's arguments, once those that have only finer noise so far are rounded to `form`."""
        args = list(variant.args)
        for at in places:
            memory = operation.memories[id(operation.args[at])]
            if form.is_quantised or (memory.shadows and form.noise > memory.origin.arithmetic.noise):
                args[at] = self.noise.shaken(args[at], form)
        return args

    def attend(self, operation: Operation) -> Any:
        if operation.named().get("dropout_p", 0) > 0:
            raise self.dropout_error()
        result = operation.run()
        output, *others = tensors_among((result,))
        form, kept_in = self.attention_formats(operation.origin, output.dtype)
        variants = [
            Attention(variant._replace(args=self.narrowed(operation, variant, range(3), kept_in)).named())
            for variant in self.variants(operation, form)
        ]
        # A kernel that reads a cache of f16 may sum in f16 too. Nothing sums in a coarser format.
        summed_in = F16 if self.precision().cache is F16 else None
        shadows = unfused_attention(Attention(operation.named()), variants, self.noise, form, summed_in)
        origin = self.after_product(operation.origin, form, kept_in, mixes_tokens=True)
        self.remember(output, origin, shadows)
        for other in others:
            self.remember(other, origin)
        return result

    def normalise(self, operation: Operation) -> Tensor:
        result: Tensor = operation.run()
        (scores, axis, *_), origin = operation.args, operation.origin
        form = self.arithmetic_for(origin, result.dtype)
        samples = self.samples_of(scores, operation.memories[id(scores)], operation.sample_count())
        shadows = [
            self.noise.shake_(each.to(result.dtype), form)
            for each in softmax_samples(scores, result, samples, axis, form)
        ]
        self.remember(result, origin._replace(arithmetic=coarsest(origin.arithmetic, form)), shadows)
        return result

    def after_product(self, origin: Origin, form: Format, operands: Format, mixes_tokens: bool) -> Origin:
        marks = origin.marks | (Mark.TIES_SPREAD if mixes_tokens and origin.ties else Mark.NONE)
        arithmetic, operands = coarsest(origin.arithmetic, form), coarsest(origin.operands, operands)
        return origin._replace(marks=marks, arithmetic=arithmetic, operands=operands)

    def product_formats(self, origin: Origin, weight: Origin | None, dtype: torch.dtype) -> ProductFormats:
        form = self.arithmetic_for(origin, dtype)
        if origin.level is not Level.ACTIVATION:
            return ProductFormats(form, form)
        if weight is None:
            return ProductFormats(*self.attention_formats(origin, dtype))
        stored = self.format_of_weights(weight)
        form = coarsest(form, self.precision().products, None if stored.is_quantised else stored)
        # These names do not say how many values share a scale.
        may_be_quantised = stored in (INT8, INT4) or not (stored.is_quantised or self.precision().is_declared)
        return ProductFormats(form, form, stored, may_be_quantised)

    def with_quantisation(
        self, shadows: list[Tensor], operation: Operation, weight_at: int, stored: Format
    ) -> list[Tensor]:
        """Adds the noise of quantised weights, and as many shadows again whose inputs were quantised too."""
        plain, wider = quantisation_noise(
            operation.exact_product,
            PRODUCTS[operation.operator.name],
            operation.args,
            weight_at,
            stored,
            is_rounded_already=operation.origin_at(weight_at).weights <= self.from_run,
            is_convolution=operation.is_convolution,
        )
        more = [self.noise.move_(each.clone(), wider) for each in shadows[-self.samples :]]
        first = shadows[: self.samples]
        if plain is not None:
            first = [self.noise.move_(each, plain) for each in first]
        return first + more

    def multiply(self, operation: Operation) -> Any:
        product, origin = PRODUCTS[operation.operator.name], operation.origin
        places = (product.left, product.right)
        if not is_inexact(operation.args[product.left]) or operation.args[product.left].element_size() < 4:
            return self.compute(operation)
        result = operation.exact_product(operation.args)
        weight_at = next((at for at in places if is_weight(operation.origin_at(at))), None)
        weight = None if weight_at is None else operation.origin_at(weight_at)
        form, kept_in, stored, may_be_quantised = self.product_formats(origin, weight, result.dtype)
        if may_be_quantised:
            origin = origin._replace(marks=origin.marks | Mark.MAY_BE_QUANTISED)

        bias = None if product.bias is None else operation.args[product.bias]
        left, right = (operation.args[at] for at in places)
        is_linear = weight_at == product.right and left.ndim == right.ndim == 2 and not operation.kwargs
        weight_squares = torch.linalg.vector_norm(right, dim=1).square_() if is_linear else None
        shadows = []
        for variant in self.variants(operation, form):
            args = self.narrowed(operation, variant, places, kept_in)
            shadow = operation.exact_product(args)
            if weight_squares is not None and not shadow.is_complex():
                raise_to_mean_(shadow, result, args[product.left] - left, weight_squares)
            rounded_part = unbiased_part(shadow, bias, operation.is_convolution)
            shadows.append(self.noise.move_(shadow, rounded_part, form.relative))
        if stored.is_quantised and weight_at is not None:
            shadows = self.with_quantisation(shadows, operation, weight_at, stored)
        mixes_tokens = operation.is_convolution or weight is None
        self.remember(result, self.after_product(origin, form, coarsest(kept_in, stored), mixes_tokens), shadows)
        return result

    def compare(self, operation: Operation) -> Any:
        """Where noise could decide a comparison, the shadows take the other branch."""
        result, origin = operation.run(), operation.origin
        if origin.level is not Level.ACTIVATION or not is_inexact(operation.args[0]):
            self.remember(result, origin)
            return result
        samples = [torch.sub(*variant.args) for variant in self.variants(operation)]
        other = result ^ near_threshold(torch.sub(*operation.args), samples)
        self.remember(result, origin, [other.clone() for _ in range(self.samples)])
        return result

    def choose(self, operation: Operation) -> Any:
        name, scores, origin = operation.operator.name, operation.args[0], operation.origin
        self.drew_random_numbers |= name == "multinomial"
        result = operation.run()
        *values, own = tensors_among((result,))
        if name != "multinomial" and (origin.level is not Level.ACTIVATION or not scores.is_floating_point()):
            for each in (*values, own):
                self.remember(each, origin)
            return result
        samples = self.samples_of(scores, operation.memories[id(scores)], operation.sample_count())
        form = self.arithmetic_for(origin, scores.dtype)
        choice = choose(name, operation.named(), own, samples, form, self.integers())
        self.followed_choices += choice.followed
        ties = origin.ties | {Tie(choice.open_ties)} if choice.open_ties.any() else origin.ties
        self.remember(own.copy_(choice.indices), origin._replace(ties=ties, marks=origin.marks | Mark.CHOSEN))
        if values and scores.ndim > 0:
            indices = own if own.ndim == scores.ndim else own.unsqueeze(choice.axis)
            chosen, *shadows = (each.gather(choice.axis, indices).reshape(own.shape) for each in (scores, *samples))
            self.remember(values[0].copy_(chosen), origin, shadows)
        return result
