import os
import sys

import pytest


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    """Skips without a card, or fails if KERNELSCOPE_TEST_GPU is set."""
    if request.param == "cuda" and not pytest.importorskip("torch").cuda.is_available():
        (pytest.fail if os.environ.get("KERNELSCOPE_TEST_GPU") else pytest.skip)("no GPU")
    return request.param


@pytest.fixture(autouse=True)
def seeded():
    if torch := sys.modules.get("torch"):
        torch.manual_seed(0)
