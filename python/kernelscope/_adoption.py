"""Finds the model that a module belongs to when it is first called, and gives all its modules their recorders."""

import functools
import itertools
import threading
import weakref
from collections.abc import Iterator
from types import FrameType

import torch

from ._core import Error, admit_loss
from ._following import Follower
from ._model_recorder import Inputs, ModelRecorder
from ._module_recorder import ModuleRecorder
from ._names import is_script, own_modules
from ._process_trace import note


def has_weights(module: torch.nn.Module) -> bool:
    return next(itertools.chain(module.parameters(), module.buffers()), None) is not None


def running_modules(frame: FrameType | None) -> Iterator[tuple[torch.nn.Module, FrameType]]:
    """Those that have a method on the stack, innermost first."""
    while frame is not None:
        owner = frame.f_locals.get("self") if frame.f_code.co_varnames[:1] == ("self",) else None
        if isinstance(owner, torch.nn.Module) and "_modules" in vars(owner):
            yield owner, frame
        frame = frame.f_back


def owner_of(module: torch.nn.Module, frame: FrameType | None) -> torch.nn.Module:
    """The outermost running module that holds this one. A model's parts may be called before the model is, as its
    encoder is by `generate`."""
    for owner, _ in reversed(list(running_modules(frame))):
        if any(part is module for part in owner.modules()):
            return owner
    return module


class Adopted:
    """Nothing is stored on a module, so it can be copied and pickled as ever."""

    def __init__(self, ops: bool) -> None:
        self.ops = ops
        self.follower = Follower(on_failure=self.on_failure)
        # By the id of each module. Wrappers have None.
        self.recorders: dict[int, ModuleRecorder | None] = {}
        self.prefixes: weakref.WeakValueDictionary[str, torch.nn.Module] = weakref.WeakValueDictionary()
        self.first_kind: type | None = None
        self.has_failed = False
        self.lock = threading.RLock()

    def begin_anew(self) -> None:
        """In a forked child, whose trace is its own. Any lock may have been held at the fork."""
        self.lock = threading.RLock()
        self.follower.begin_anew()

    def prefix_for(self, model: torch.nn.Module) -> str:
        """The first model with weights has none, so that its names are those of `trace`. Others go by their class. A
        model that is gone leaves its prefix to the next of its class, such as a loss that each step makes anew."""
        kind = type(model)
        if self.first_kind is None and has_weights(model):
            self.first_kind = kind
        numbered = (f"{kind.__name__}_{number}" for number in itertools.count(2))
        candidates = itertools.chain([""] if kind is self.first_kind else [], [kind.__name__], numbered)
        prefix = next(each for each in candidates if each not in self.prefixes)
        self.prefixes[prefix] = model
        return prefix

    def on_failure(self, problem: Exception) -> None:
        """Whatever cannot be recorded, the program must go on."""
        admit_loss("the recorder failed, so some tensors or edges are missing")
        if not self.has_failed:
            self.has_failed = True
            reason = str(problem) if isinstance(problem, Error) else repr(problem)
            note(f"some tensors or edges are not recorded. The first reason: {reason}")

    def adopt(self, owner: torch.nn.Module) -> None:
        """Modules that have a recorder keep it, so no name changes in the course of a trace."""
        with self.lock:
            modules = {name: module for name, module in own_modules(owner) if not is_script(module)}
            if "" in modules:
                self.add_recorders(modules)
            else:
                note(f"{type(owner).__name__} is TorchScript, whose modules cannot be recorded")
            for module in owner.modules():
                self.register(module, None)

    def add_recorders(self, modules: dict[str, torch.nn.Module]) -> None:
        root = modules[""]
        known = self.recorders.get(id(root))
        if known is None:
            model = ModelRecorder(root, self.follower, Inputs.ALL, self.prefix_for(root))
            # A loss or a transform belongs to the step of the model before it.
            model.begins_steps = self.first_kind is None or has_weights(root)
        else:
            model = known.model
        for name, module in modules.items():
            if id(module) not in self.recorders:
                path = ".".join(filter(None, (known.path if known else "", name)))
                self.register(module, ModuleRecorder(path, module, model, ops=self.ops))

    def register(self, module: torch.nn.Module, recorder: ModuleRecorder | None) -> None:
        if id(module) not in self.recorders:
            self.recorders[id(module)] = recorder
            weakref.finalize(module, functools.partial(self.recorders.pop, id(module), None)).atexit = False
