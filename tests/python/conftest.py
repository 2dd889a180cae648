import os
import sys

import pytest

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
