"""Runs at the start of each Python process under `kernelscope record`, and waits for it to import PyTorch.

Until then it imports only what the interpreter has loaded already. It runs in any version of Python 3.7 or later.
"""

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

HERE = os.path.dirname(os.path.abspath(__file__))


class AfterImport:
    """A finder that calls a function once a module has been imported, and then removes itself."""

    def __init__(self, name: str, then: "Callable[[], None]") -> None:
        self.name, self.then = name, then
        sys.meta_path.insert(0, self)

    def find_spec(self, name: str, path: "Any" = None, target: "Any" = None) -> "Any":
        if name != self.name:
            return None
        later = sys.meta_path[sys.meta_path.index(self) + 1 :]
        specs = (finder.find_spec(name, path, target) for finder in later if hasattr(finder, "find_spec"))
        spec: Any = next((spec for spec in specs if spec is not None), None)
        if spec is not None and spec.loader is not None:
            spec.loader = NotifyingLoader(spec.loader, self)
        return spec


class NotifyingLoader:
    """Programs also look for a module without importing it, so finding it is not enough."""

    def __init__(self, loader: "Any", finder: AfterImport) -> None:
        self.loader, self.finder = loader, finder

    def __getattr__(self, name: str) -> "Any":
        return getattr(self.loader, name)

    def exec_module(self, module: "Any") -> None:
        module.__loader__ = module.__spec__.loader = self.loader
        self.loader.exec_module(module)
        if self.finder in sys.meta_path:
            sys.meta_path.remove(self.finder)
            self.finder.then()


def import_package() -> None:
    """The interpreter's own copy, or else the one that this file came with, in a wheel or a build folder."""
    import importlib.util

    # A folder of that name beside the script, such as a checkout, is found too, and has no origin.
    if getattr(importlib.util.find_spec("kernelscope"), "origin", None):
        return
    prefix = os.path.normpath(os.path.join(os.path.realpath(HERE), "../../.."))
    for folder in (prefix, os.path.join(prefix, "python", "kernelscope")):
        if os.path.exists(os.path.join(folder, "_every_model.py")):
            spec: Any = importlib.util.spec_from_file_location("kernelscope", os.path.join(folder, "__init__.py"))
            sys.modules["kernelscope"] = importlib.util.module_from_spec(spec)
            try:
                spec.loader.exec_module(sys.modules["kernelscope"])
            except Exception:
                del sys.modules["kernelscope"]
                raise
            return


def note(line: str) -> None:
    """As the package's own, for where that cannot be imported."""
    try:
        with open(os.environ.get("KERNELSCOPE_RECORD_NOTES", ""), "a", errors="replace") as notes:
            notes.write(line)
    except OSError:
        sys.stderr.write(f"kernelscope: {line}")


def watch_models() -> None:
    try:
        import_package()
        from kernelscope import _every_model

        _every_model.start()
    except Exception as problem:  # Whatever it is, the program must go on.
        reason = " ".join(str(problem).split())
        note(
            f"PyTorch is not recorded: {sys.executable} has no kernelscope package that can record ({reason}). "
            "Install the version that `kernelscope --version` gives for that interpreter\n"
        )
        return
    AfterImport("torch._dynamo", _every_model.adapt_to_compiler)


def run_users_own() -> None:
    """Python imports only the first sitecustomize on its path."""
    sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != HERE]
    this = sys.modules.pop("sitecustomize")
    try:
        __import__("sitecustomize")
    except ModuleNotFoundError as problem:
        if problem.name != "sitecustomize":
            raise
    finally:
        sys.modules.setdefault("sitecustomize", this)


if os.environ.get("KERNELSCOPE_RECORD") and os.environ.get("KERNELSCOPE_TRACE"):
    AfterImport("torch", watch_models)
run_users_own()
