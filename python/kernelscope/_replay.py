"""Judges each operation of a run on its own inputs."""

import functools
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from ._diff import Report
from ._load import Path

if TYPE_CHECKING:
    from ._replay_seams import Options


def replay_with(
    reference: object, run: object, args: Sequence[Any], kwargs: Mapping[str, Any] | None, options: "Options"
) -> Report:
    from ._replay_models import Replay

    if not isinstance(args, tuple | list):
        raise TypeError(f"args is a {type(args).__name__}; expected a tuple, as in args=(tokens,)")
    return Replay(reference, args, kwargs or {}, options).of(run)


def replay(
    reference: object,
    run: object,
    args: Sequence[Any] = (),
    kwargs: Mapping[str, Any] | None = None,
    precision: object = None,
    *,
    gradients: bool = False,
    require_decided: bool = False,
    map: Path | None = None,
    weights: Path | None = None,
) -> Report:
    """Calls the reference, a PyTorch module, and reports every operation of the run that is wrong on its own inputs.

    `run` is another module, which is called with the same arguments, or the path of a trace that was recorded with
    them. `precision` is one format, or a mapping from globs to formats, for what neither shows. `gradients` checks the
    backward pass of a live run too. `weights` is the file of a traced run's weights, if the trace does not name it.
    Neither model is left changed.

    Raises Error if the inputs differ, if dropout is on, or if there is nothing to compare.
    """
    try:
        from ._replay_seams import Options
        from ._replay_weights import run_weights
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError("replay needs PyTorch: pip install torch", name=error.name) from error

    options = Options(
        precision=precision,
        gradients=bool(gradients),
        map=map,
        require_decided=bool(require_decided),
        weights=functools.partial(run_weights, path=weights, precision=precision),
    )
    return replay_with(reference, run, args, kwargs, options)
