import json
import subprocess
from types import SimpleNamespace

import ml_dtypes
import numpy as np
import pytest

NUMPY_DTYPES = {
    **{f"{kind}{bits}": np.dtype(f"{kind}{bits // 8}") for kind in "iu" for bits in (8, 16, 32, 64)},
    **{f"f{bits}": np.dtype(f"f{bits // 8}") for bits in (16, 32, 64)},
    **{name: getattr(ml_dtypes, f"float8_{name}") for name in ("e4m3fn", "e4m3fnuz", "e5m2", "e5m2fnuz")},
    "bool": np.bool_,
    "bf16": ml_dtypes.bfloat16,
    "e8m0": ml_dtypes.float8_e8m0fnu,
    "e2m3": ml_dtypes.float6_e2m3fn,
    "e3m2": ml_dtypes.float6_e3m2fn,
    "e2m1": ml_dtypes.float4_e2m1fn,
    "i4": ml_dtypes.int4,
    "u4": ml_dtypes.uint4,
}


def to_array(tensor):
    """Flat if the probe gave only the last elements."""
    dtype = np.dtype(NUMPY_DTYPES[tensor["dtype"]])
    values = np.array(tensor["codes"], f"u{dtype.itemsize}").view(dtype)
    return values.reshape(tensor["shape"]) if values.size == np.prod(tensor["shape"]) else values


@pytest.fixture(scope="session")
def probe(build):
    def run(path, dtype=None, shape=(), save=None, **options):
        command = [build / "bin" / "io_probe", path]
        command += ["--dtype", dtype] * bool(dtype) + ["--save", save] * bool(save)
        command += [word for length in shape for word in ("--length", str(length))]
        return subprocess.run(command, capture_output=True, timeout=300, **options)

    return run


@pytest.fixture(scope="session")
def load(probe):
    """What `kernelscope::load` gives, with the values as NumPy arrays."""

    def run(path, **options):
        done = probe(path, **options)
        assert done.returncode == 0, done.stderr.decode()
        loaded = SimpleNamespace(**json.loads(done.stdout))
        loaded.tensors = [SimpleNamespace(**tensor, values=to_array(tensor)) for tensor in loaded.tensors]
        loaded.names = [tensor.name for tensor in loaded.tensors]
        loaded.arrays = {tensor.name: tensor.values for tensor in loaded.tensors}
        return loaded

    return run


@pytest.fixture(scope="session")
def refusal(probe):
    """The message with which a path is refused, less the path, which it must hold."""

    def run(path, **options):
        done = probe(path, **options)
        assert done.returncode == 2, (done.returncode, done.stdout[:300], done.stderr)
        assert str(path) in done.stderr.decode()
        return done.stderr.decode().replace(str(path), "")

    return run


@pytest.fixture(scope="session")
def assert_same():
    """Compares names, dtypes, shapes and bits. Complex values get their last axis of 2."""

    def check(actual, expected):
        assert sorted(actual) == sorted(expected)
        for name, value in expected.items():
            value = np.asarray(value, value.dtype.newbyteorder("="))
            if value.dtype.kind == "c":
                value = np.stack([value.real, value.imag], -1)
            assert (actual[name].dtype, actual[name].shape) == (value.dtype, value.shape), name
            assert actual[name].tobytes() == value.tobytes(), name

    return check
