"""Tensors of each library are read as that library reads them."""

import ctypes
import io
import pickle
import sys
import threading
import tracemalloc

import ml_dtypes
import numpy as np
import pytest

ks = pytest.importorskip("kernelscope", reason="build with -DKERNELSCOPE_PYTHON=ON")
torch = pytest.importorskip("torch")

FP8 = ["float8_e4m3fn", "float8_e4m3fnuz", "float8_e5m2", "float8_e5m2fnuz", "float8_e8m0fnu"]
INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
COMMON = ["float64", "float32", "float16", "bfloat16", "bool", *FP8, *INTEGERS]
SUB_BYTE = ["float4_e2m1fn", "float6_e2m3fn", "float6_e3m2fn", "int4", "uint4"]
E2M1 = np.array([0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0, -0.5, -1, -1.5, -2, -3, -4, -6])


def sample(name):
    low = 0.5 if name.startswith("u") or "e8m0" in name else -6
    values = np.random.default_rng(1).uniform(low, 6, (5, 6, 7))
    return values > 0 if name == "bool" else values.astype(getattr(ml_dtypes, name, name))


def assert_reads_as(tensor, expected):
    """Element by element against a plain f64 copy, and then by statistics that NumPy works out."""
    expected = np.array(expected, np.float64, order="C")
    assert ks.compare(expected, tensor, rtol=0, atol=0)
    summary = ks.summarize(tensor)
    assert (summary.shape, summary.min, summary.max) == (expected.shape, expected.min(), expected.max())
    assert summary.sum == pytest.approx(expected.sum(), abs=1e-3)
    assert expected[summary.max_index] == expected.max()


@pytest.mark.parametrize("name", COMMON + SUB_BYTE)
def test_numpy(name):
    x = sample(name)
    for view in (x, x.T, x[::-1, 1:, ::3], np.broadcast_to(x[:1], (3, 6, 7)), x[1, 2, 3]):
        assert_reads_as(view, np.asarray(view).astype(np.float64))


@pytest.mark.parametrize("name", COMMON)
def test_torch(name, device):
    x = torch.from_numpy(sample(name).view(np.uint8)).to(device).view(getattr(torch, name))
    for view in (x, x.permute(2, 0, 1), x[1:, ::2, 3:], x[:1].expand(3, 6, 7), x[1, 2, 3]):
        assert_reads_as(view, view.cpu().double().numpy())


@pytest.mark.parametrize("name", ["float32", "bfloat16", "float16", "bool", "int32", "int4", "float4_e2m1fn", *FP8])
def test_jax(name, device):
    jax = pytest.importorskip("jax")
    x = sample(name)
    assert_reads_as(jax.device_put(x, jax.devices(device)[0]), x.astype(np.float64))


def test_jax_tracer_is_refused():
    jax = pytest.importorskip("jax")
    with pytest.raises(ks.Error, match="outside jit"):
        jax.make_jaxpr(ks.summarize)(1.0)


def test_packed_fp4(device):
    codes = torch.randint(0, 256, (6, 8), dtype=torch.uint8)
    pairs = E2M1[np.stack([codes.numpy() & 15, codes.numpy() >> 4], -1)]
    x = codes.to(device).view(torch.float4_e2m1fn_x2)
    assert_reads_as(x, pairs.reshape(6, 16))
    assert_reads_as(x[1::2, 3:], pairs.reshape(6, 16)[1::2, 6:])
    assert_reads_as(x.t(), pairs.reshape(6, 16).T)
    assert_reads_as(x[:, ::2], pairs[:, ::2])
    assert_reads_as(OnlyDLPack(x), pairs.reshape(6, 16))


def test_unusual_torch_tensors(device):
    x = torch.randn(4, 5, device=device)
    z = torch.complex(x, x + 1)
    values = x.cpu().numpy()
    assert_reads_as(x.clone().requires_grad_() * 1, values)
    assert_reads_as(torch.nn.Parameter(x), values)
    assert_reads_as(x.to_sparse(), values)
    assert_reads_as(z.t(), np.stack([values.T, values.T + 1], -1))
    assert_reads_as(z.conj(), np.stack([values, -(values + 1)], -1))
    assert z.conj().imag.is_neg()
    assert_reads_as(z.conj().imag, -(values + 1))
    with torch.inference_mode():
        assert_reads_as(x * 1, values)


def test_unusual_numpy_arrays():
    x = sample("float32")
    assert_reads_as(x.astype(">f4"), x)
    records = np.zeros(x.shape, [("tag", "u1"), ("value", "f4")])
    records["value"] = x
    assert_reads_as(records["value"], x)
    assert_reads_as(np.frombuffer(b"\0" + x.tobytes(), np.float32, offset=1), x.ravel())
    assert_reads_as([[1, 2], [3, 4]], [[1, 2], [3, 4]])
    assert ks.summarize(np.array([2**64 - 1], np.uint64)).max == 2**64 - 1
    assert ks.summarize(np.array([1 - 2**63])).min == 1 - 2**63
    assert ks.summarize(np.zeros((0, 3))).max_index is None


def freed():
    x = torch.ones(100)[10:]
    x.untyped_storage().resize_(0)
    return x


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: torch.empty(3, device="meta"), "meta device"),
        (freed, "no memory"),
        (lambda: torch.ones([1] * 9), "9 axes; the limit is 8"),
        (lambda: np.ma.masked_less(np.arange(3), 1), "masked"),
        (lambda: np.ones(2, ml_dtypes.float8_e3m4), "float8_e3m4"),
        (lambda: "text", "expected a tensor"),
        (lambda: None, "expected a tensor"),
    ],
)
def test_what_cannot_be_read_is_refused(make, words):
    with pytest.raises((ks.Error, TypeError), match=words):
        ks.summarize(make())


def test_tensors_inside_vmap_are_refused():
    with pytest.raises(ks.Error, match="vmap"):
        torch.vmap(ks.summarize)(torch.ones(2, 3))


class OnlyDLPack:
    def __init__(self, tensor):
        self.__dlpack__, self.__dlpack_device__ = tensor.__dlpack__, tensor.__dlpack_device__


class OldDLPack(OnlyDLPack):
    """Speaks the protocol from before version 1, and puts some of the address into `byte_offset`."""

    def __init__(self, tensor):
        self.tensor, self.__dlpack_device__ = tensor, tensor.__dlpack_device__

    def __dlpack__(self, stream=None):
        capsule = self.tensor.__dlpack__()
        pointer_of = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
        address = pointer_of(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, b"dltensor")
        words = (ctypes.c_uint64 * 6).from_address(address)
        words[0], words[4], words[5] = words[0] - 64, 0, 64  # data, strides, byte_offset
        return capsule


@pytest.mark.parametrize("name", COMMON)
def test_dlpack(name, device):
    x = torch.from_numpy(sample(name).view(np.uint8)).to(device).view(getattr(torch, name))[1:, ::2]
    assert_reads_as(OnlyDLPack(x), x.cpu().double().numpy())


def test_old_dlpack():
    assert_reads_as(OldDLPack(sample("float32")), sample("float32"))


def test_nothing_is_copied_and_other_threads_run():
    x = np.broadcast_to(np.ones(1 << 12, ml_dtypes.bfloat16), (1 << 15, 1 << 12))
    ks.summarize(x[:1])
    tracemalloc.start()
    assert ks.summarize(x[: 1 << 10]).sum == 1 << 22
    assert tracemalloc.get_traced_memory()[1] < 1 << 16
    tracemalloc.stop()

    # With no forced switches, this thread gets to run before the worker ends only if the worker lets go of the GIL.
    events, interval = [], sys.getswitchinterval()
    worker = threading.Thread(target=lambda: events.append([ks.summarize(x).count for _ in range(3)]))
    sys.setswitchinterval(1000)
    try:
        worker.start()
        events.append("main")
        worker.join()
    finally:
        sys.setswitchinterval(interval)
    assert events == ["main", [x.size] * 3]


def test_comparison_fields():
    result = ks.compare(np.array([[1.0, 2], [4, 8]]), torch.tensor([[1, 2.5], [4, 9]]).bfloat16(), atol=0.75)
    assert not result
    assert (result.reference_dtype, result.run_dtype, result.mismatch_count) == ("f64", "bf16", 1)
    assert result.first_mismatch == ks.Element(1, (1, 1), 8, 9)
    assert result.max_relative == ks.Element(0.25, (0, 1), 2, 2.5)
    assert result.mse == 1.25 / 4
    assert str(result).startswith("FAILED: mismatches in 1 of 4")
    assert pickle.loads(pickle.dumps(result)) == result
    assert ks.compare([1.0], [1.0]).max_absolute is None
    with pytest.raises(ks.Error, match=r"shape \[2\] and the run \[3\]"):
        ks.compare(np.ones(2), np.ones(3))


def test_show(device, capsys):
    x = torch.arange(100, 112, device=device).reshape(3, 4).half()
    ks.show(x, "1, 2:")
    summary, *values = capsys.readouterr().out.splitlines()
    assert "[3, 4] f16" in summary
    assert [number for number in range(100, 112) if str(number) in "".join(values)] == [106, 107]
    text = io.StringIO()
    ks.show(x[0, :1], notation="hex", file=text)
    assert "5640" in text.getvalue()
