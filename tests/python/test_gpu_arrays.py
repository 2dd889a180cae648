"""GPU memory that comes by `__cuda_array_interface__` alone, or into a build that cannot read it in place."""

import sys

import numpy as np
import pytest

ks = pytest.importorskip("kernelscope", reason="build with -DKERNELSCOPE_PYTHON=ON")
torch = pytest.importorskip("torch")

# About 50 ms, which is ample for a read that does not wait to get there first.
DELAY_CYCLES = 100_000_000


class OnlyInterface:
    def __init__(self, owner=None, **changes):
        plain = {"shape": (4,), "typestr": "<f4", "data": (4096, False), "version": 3}
        self.owner = owner
        self.__cuda_array_interface__ = getattr(owner, "__cuda_array_interface__", plain) | changes


class OnlyDLPack:
    def __init__(self, tensor):
        self.__dlpack__, self.__dlpack_device__ = tensor.__dlpack__, tensor.__dlpack_device__


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"typestr": "<V2"}, "cannot name bf16"),
        ({"typestr": ">f4"}, "little-endian"),
        ({"strides": (6,)}, "not whole elements"),
        ({"mask": object()}, "has a mask"),
        ({}, "offers no copy|CUDA does not know"),
    ],
)
def test_an_interface_that_cannot_be_read_is_refused(changes, words):
    with pytest.raises(ks.Error, match=words):
        ks.summarize(OnlyInterface(**changes))


def test_an_empty_array_needs_no_gpu():
    assert ks.summarize(OnlyInterface(shape=(0, 3), data=(0, False))).shape == (0, 3)


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", ["float16", "float32", "float64", "int8", "uint16", "int64", "bool"])
def test_the_interface_is_read_as_numpy_reads_it(gpu, dtype):
    import cupy

    values = np.random.default_rng(0).uniform(0, 100, (6, 10)).astype(dtype)
    for cut in (np.s_[...], np.s_[::-1, 1::3], np.s_[2, 3, ...]):
        array = OnlyInterface(cupy.asarray(values)[cut].T)
        assert ks.compare(values[cut].T, array, rtol=0, atol=0)
        ks.testing.assert_close(array, values[cut].T)
    with pytest.raises(AssertionError):
        ks.testing.assert_close(OnlyInterface(cupy.asarray(values)), np.zeros_like(values))


@pytest.mark.gpu
def test_the_stream_of_the_interface_is_awaited(gpu, tmp_path):
    x, stream = torch.zeros(1000, device=gpu), torch.cuda.Stream()
    array = OnlyInterface(x, stream=stream.cuda_stream, version=3)

    def fill_late(value):
        with torch.cuda.stream(stream):
            torch.cuda._sleep(DELAY_CYCLES)
            x.fill_(value)

    # Loading a kernel would wait for every stream.
    fill_late(0), ks.summarize(x), torch.cuda.synchronize()
    fill_late(1)
    assert ks.summarize(array).sum == 1000
    with ks.trace(tmp_path):
        ks.record("before", x)
        fill_late(2)
        ks.record("x", array)
    assert ks.load(tmp_path)["x"].sum() == 2000
    for default_stream in (1, 2):
        assert ks.summarize(OnlyInterface(x, stream=default_stream)).sum == 2000


@pytest.fixture
def without_gpu_support(gpu, monkeypatch):
    borrowed = sys.modules["kernelscope._borrowed"]
    monkeypatch.setattr(ks._core, "no_device_reason", lambda: "this build of kernelscope has no GPU support")
    borrowed.no_gpu_reason.cache_clear()
    yield
    borrowed.no_gpu_reason.cache_clear()


@pytest.mark.gpu
def test_without_gpu_support_tensors_go_through_the_host(without_gpu_support):
    import cupy
    import jax

    values = np.random.default_rng(0).normal(size=(6, 10)).astype(np.float32)
    x = torch.from_numpy(values).cuda()
    for array in (x, cupy.asarray(values), jax.numpy.asarray(values), OnlyDLPack(x), OnlyDLPack(cupy.asarray(values))):
        assert sys.modules["kernelscope._borrow"].borrow(array).gpu is None
        ks.testing.assert_close(array, values)
    codes = torch.randint(0, 256, (6, 8), dtype=torch.uint8)
    on_host, on_gpu = (each.view(torch.float4_e2m1fn_x2) for each in (codes, codes.cuda()))
    for cut in (np.s_[...], np.s_[1::2, 3:], np.s_[:, ::2]):
        assert ks.compare(on_host[cut].t(), on_gpu[cut].t(), rtol=0, atol=0)
    with pytest.raises(ks.Error, match="no GPU support.*copy the array to the host"):
        ks.summarize(OnlyInterface(x))


@pytest.mark.gpu
def test_without_gpu_support_a_model_is_traced_and_replayed(without_gpu_support, tmp_path):
    def make():
        torch.manual_seed(0)
        return torch.nn.Sequential(torch.nn.Linear(64, 64), torch.nn.SiLU(), torch.nn.Linear(64, 64)).cuda()

    reference, run, x = make(), make(), torch.randn(32, 64, device="cuda")
    assert ks.replay(reference, run, args=(x,)).ok
    run[2].weight.data = run[2].weight.data.T.contiguous()
    assert ks.replay(reference, run, args=(x,)).first_fault.name.startswith("2")
    with ks.trace(tmp_path, run):
        y = run(x)
        with torch.cuda.graph(torch.cuda.CUDAGraph()), pytest.raises(ks.Error, match="graph is captured"):
            ks.record("x", x + 1)
    np.testing.assert_array_equal(ks.load(tmp_path)["2"], y.detach().cpu())


@pytest.mark.gpu
def test_without_gpu_support_a_timed_call_waits_for_the_gpu(without_gpu_support):
    ended = torch.cuda.Event()
    torch.cuda.synchronize()
    sys.modules["kernelscope._benchmark"].awaiting_gpu(lambda: (torch.cuda._sleep(DELAY_CYCLES), ended.record()))()
    assert ended.query()
