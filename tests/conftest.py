import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[1]
BUILD = Path(os.environ.get("KERNELSCOPE_TEST_BUILD", ROOT / "build")).resolve()

# The package under test is the build folder's, or else an installed one.
if (BUILD / "python" / "kernelscope" / "__init__.py").exists():
    sys.path.insert(0, str(BUILD / "python"))
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [sys.path[0], os.environ.get("PYTHONPATH")]))


@pytest.fixture(scope="session")
def build():
    """The CMake build under test: build/, or the folder in KERNELSCOPE_TEST_BUILD."""
    return BUILD


@pytest.fixture(scope="session")
def kernelscope(build):
    """Runs the command line and returns the finished process, with its output as text."""

    def run(*arguments, **options):
        command = [build / "bin" / "kernelscope", *map(str, arguments)]
        return subprocess.run(command, capture_output=True, encoding="utf-8", timeout=300, **options)

    return run


@pytest.fixture(scope="session")
def shared():
    """Conformance files that belong to other projects, and so are kept beside the repository."""
    folder = ROOT.parent / "shared"
    if not (folder / "formats").is_dir():
        pytest.skip("the conformance files are not beside the repository")
    return folder


@pytest.fixture
def gpu():
    """Skips without a card, or fails if KERNELSCOPE_TEST_GPU is set."""
    if not pytest.importorskip("torch").cuda.is_available():
        (pytest.fail if os.environ.get("KERNELSCOPE_TEST_GPU") else pytest.skip)("no GPU")
    return "cuda"


@pytest.fixture(params=["cpu", pytest.param("gpu", marks=pytest.mark.gpu)])
def device(request):
    return "cpu" if request.param == "cpu" else request.getfixturevalue("gpu")
