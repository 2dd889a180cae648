import itertools
import json

import numpy as np
import pytest
from safetensors.numpy import save_file


@pytest.fixture
def save(tmp_path):
    """Writes tensors, in the order given, and returns the path."""
    numbers = itertools.count()

    def write(tensors, **metadata):
        path = tmp_path / f"{next(numbers)}.safetensors"
        arrays = {name: np.array(value, order="C") for name, value in tensors.items()}
        save_file(arrays, path, {"kernelscope.order": json.dumps(list(tensors)), **metadata})
        return path

    return write


@pytest.fixture
def diff(kernelscope, save):
    """Compares two dicts of tensors, or two arrays, and returns the report."""

    def refuse(constant):
        raise AssertionError(f"{constant} is not JSON")

    def run(reference, actual, *flags, **options):
        paths = [save(side if isinstance(side, dict) else {"x": side}) for side in (reference, actual)]
        process = kernelscope("diff", *paths, "--json", *flags, **options)
        assert process.returncode in (0, 1), process.stderr
        report = json.loads(process.stdout, parse_constant=refuse)
        assert process.returncode == int(not report["ok"])
        return report

    return run


@pytest.fixture
def rng():
    return np.random.default_rng(7)
