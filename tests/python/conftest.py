import os
import sys
from pathlib import Path

import pytest

# The package under test is the build folder's, or else an installed one.
BUILT = Path(os.environ.get("KERNELSCOPE_TEST_BUILD", Path(__file__).resolve().parents[2] / "build")) / "python"
if (BUILT / "kernelscope" / "__init__.py").exists():
    sys.path.insert(0, str(BUILT.resolve()))
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [sys.path[0], os.environ.get("PYTHONPATH")]))
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")


@pytest.fixture
def gpu():
    """Skips without a card, or fails if KERNELSCOPE_TEST_GPU is set."""
    if not pytest.importorskip("torch").cuda.is_available():
        (pytest.fail if os.environ.get("KERNELSCOPE_TEST_GPU") else pytest.skip)("no GPU")
    return "cuda"


@pytest.fixture(params=["cpu", pytest.param("gpu", marks=pytest.mark.gpu)])
def device(request):
    return "cpu" if request.param == "cpu" else request.getfixturevalue("gpu")


@pytest.fixture(autouse=True)
def seeded():
    if "torch" in sys.modules:
        sys.modules["torch"].manual_seed(0)
