"""Records every PyTorch model that a program calls. `kernelscope record` starts this when PyTorch is imported."""

import atexit
import contextlib
import os
import sys
from collections.abc import Callable
from typing import Any, TypeVar

import torch

from ._adoption import Adopted, has_weights, owner_of, running_modules
from ._compiled import RECOMPILE_LIMITS, in_compiled_code
from ._endings import OPEN_TRACES
from ._graph_capture import is_capturing_graph
from ._model_recorder import ModelRecorder
from ._module_recorder import ModuleRecorder
from ._names import innermost
from ._operators import Arguments, Keywords
from ._process_trace import ProcessTrace, note
from ._servers import disable_compile_cache, is_warming_up

# Layers that shared their compiled code each need their own once they have names. No model has more layers than this.
MOST_LAYERS = 256

ADOPTED = Adopted(ops=os.environ.get("KERNELSCOPE_RECORD") == "ops")
RECORDERS = ADOPTED.recorders
TRACE = ProcessTrace(is_in_model=lambda: bool(ADOPTED.follower.watcher.calls))

Result = TypeVar("Result")

plain_call = torch.nn.Module.__call__


def is_part_of_no_model(module: torch.nn.Module) -> bool:
    """Modules without weights that the compiler made, that a model made as it ran, or that prepare its data."""
    in_loader = torch.utils.data.get_worker_info() is not None
    is_aside = in_loader or isinstance(module, torch.fx.GraphModule) or bool(ADOPTED.follower.watcher.calls)
    return is_aside and not has_weights(module)


def recorder_for(module: torch.nn.Module) -> ModuleRecorder | None:
    if OPEN_TRACES:
        note("the program records a trace of its own with ks.trace; what ran inside that is not recorded here")
        return None
    if is_capturing_graph():
        return None
    if id(module) not in RECORDERS:
        owner = owner_of(module, sys._getframe(1))
        if id(owner) not in RECORDERS and is_part_of_no_model(owner):
            return None
        ADOPTED.adopt(owner)
    TRACE.start()
    recorder = RECORDERS[id(module)]
    if recorder is None or ADOPTED.follower.watcher.calls:
        return recorder
    if is_warming_up():
        return None
    if not recorder.is_root:
        attempt(join_direct_call, recorder.model)
    return recorder


def join_direct_call(model: ModelRecorder) -> None:
    """For a program that calls `model.forward(...)`, as SGLang does. That shows only once it calls a module."""
    for owner, frame in running_modules(sys._getframe(1)):
        root = RECORDERS.get(id(owner))
        is_forward = frame.f_code is getattr(innermost(type(owner).forward), "__code__", None)
        if root is not None and root.is_root and root.model is model and is_forward:
            note(
                f"the program calls {root.op}.forward directly, so its modules are recorded, but not its own output, "
                "operators and inputs other than integers"
            )
            root.join(frame)
            return


def attempt(step: Callable[..., Result], *arguments: object) -> Result | None:
    """None if it fails. The recorder looks into objects of any kind, which may raise anything."""
    try:
        return step(*arguments)
    except Exception as problem:
        ADOPTED.on_failure(problem)
        return None


def recorded_call(recorder: ModuleRecorder, module: torch.nn.Module, arguments: Arguments, keywords: Keywords) -> Any:
    output = None
    try:
        # Not through `attempt`: the recorder takes the frame that calls it for the one that calls the module.
        try:
            recorder.before(module, arguments, keywords)
        except Exception as problem:
            ADOPTED.on_failure(problem)
        output = plain_call(module, *arguments, **keywords)
        return output
    finally:
        attempt(recorder.after, module, arguments, output)


def replace_call() -> None:
    """Hooks would be copied and pickled with their modules, and turn some of PyTorch's fused kernels off."""

    def call(self: torch.nn.Module, /, *arguments: Any, **keywords: Any) -> Any:
        if not in_compiled_code():
            recorder = attempt(recorder_for, self)
            if recorder is None:
                return plain_call(self, *arguments, **keywords)
            return recorded_call(recorder, self, arguments, keywords)
        recorder = None if is_capturing_graph() else RECORDERS.get(id(self))
        if recorder is None:
            return plain_call(self, *arguments, **keywords)
        recorder.before(self, arguments, keywords)
        output = plain_call(self, *arguments, **keywords)
        recorder.after(self, arguments, output)
        return output

    torch.nn.Module.__call__ = call  # type: ignore[method-assign]


def adapt_to_compiler() -> None:
    """The compiler skips a `__call__` that is still the one that it found when it was imported."""
    replace_call()
    config = sys.modules["torch._dynamo"].config
    for limit in RECOMPILE_LIMITS:
        with contextlib.suppress(AttributeError):
            setattr(config, limit, getattr(config, limit) * MOST_LAYERS)


def explain_at_exit() -> None:
    compiler = sys.modules.get("torch._dynamo.utils")
    if compiler is None or not compiler.counters["stats"].get("unique_graphs"):
        return
    if TRACE.has_started:
        note("torch.compile cannot fuse across the outputs that are recorded, so rounding may differ from a plain run")
    else:
        note(
            "a process ran only functions under torch.compile, where models are not found. Compile the model itself, "
            "call it once outside, or set TORCH_COMPILE_DISABLE=1"
        )


def start() -> None:
    disable_compile_cache()
    replace_call()
    os.register_at_fork(after_in_child=ADOPTED.begin_anew)
    atexit.register(explain_at_exit)
