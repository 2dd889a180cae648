"""What exists only on a card: streams, graphs, Triton and CuPy."""

import subprocess
import sys

import numpy as np
import pytest

ks = pytest.importorskip("kernelscope", reason="build with -DKERNELSCOPE_PYTHON=ON")
torch = pytest.importorskip("torch")
pytestmark = [pytest.mark.gpu, pytest.mark.usefixtures("gpu")]

# About 50 ms, which is ample for a read on the wrong stream to get there first.
DELAY_CYCLES = 100_000_000


def late_ones(x):
    ks.summarize(x), ks.compare(x, x)  # Loading a kernel would wait for every stream.
    torch.cuda.synchronize()
    torch.cuda._sleep(DELAY_CYCLES)
    return x.fill_(1)


def test_the_current_stream_is_used():
    x, ones = torch.zeros(1000, device="cuda"), np.ones(1000, np.float32)
    with torch.cuda.stream(torch.cuda.Stream()):
        assert ks.summarize(late_ones(x)).sum == 1000
        assert ks.compare(ones, late_ones(x.zero_()))
        assert ks.compare(late_ones(x.zero_()), ones)


def test_cupy_and_a_reference_on_another_stream():
    import cupy

    values = np.random.default_rng(0).normal(size=(6, 10)).astype(np.float16)
    assert ks.compare(values[::-1, ::3].T, cupy.asarray(values)[::-1, ::3].T, atol=0)
    x, stream = torch.zeros(1000, device="cuda"), torch.cuda.Stream()
    shared, ones = cupy.from_dlpack(x), cupy.ones(1000, "f4")
    with torch.cuda.stream(stream):
        assert ks.compare(late_ones(x), ones)
        late_ones(x.zero_())
    with cupy.cuda.Stream.from_external(stream):
        assert ks.summarize(shared).sum == 1000


def test_jax_results_are_awaited(tmp_path):
    import jax

    x = jax.numpy.full((4096, 4096), 1 / 4096)
    chain = jax.jit(lambda y: jax.lax.fori_loop(0, 20, lambda _, z: z @ x, y))
    for scale in (1, 2):
        assert ks.summarize(chain(x * 4096 * scale)).mean == pytest.approx(scale, rel=1e-2)
    with ks.trace(tmp_path):
        ks.record("y", chain(x * 4096 * 3)[:8])
    assert ks.load(tmp_path)["y"].mean() == pytest.approx(3, rel=1e-2)


def test_each_replay_of_a_graph_is_traced(tmp_path):
    model = torch.nn.Sequential(torch.nn.Linear(64, 64), torch.nn.ReLU(inplace=True)).cuda().requires_grad_(False)
    x, inputs = torch.zeros(16, 64, device="cuda"), torch.randn(3, 16, 64, device="cuda")
    rows = torch.zeros((), dtype=torch.int32, device="cuda")
    model(x)
    graph = torch.cuda.CUDAGraph()
    with ks.trace(tmp_path, model, modules="0,1"):
        with torch.cuda.graph(graph):
            ks.trace_step()
            ks.record("x", x, valid_rows=rows)
            model(x)
            with pytest.raises(ks.Error, match="captured"):
                ks.summarize(x)
        for index, each in enumerate(inputs):
            x.copy_(each), rows.fill_(10 + index)
            graph.replay()
    graph.replay()
    torch.cuda.synchronize()
    trace = ks.load(tmp_path)
    assert list(trace) == [name + repeat for repeat in ("", "#2", "#3") for name in "x01"]
    for index, repeat in enumerate(("", "#2", "#3")):
        np.testing.assert_allclose(trace[f"0{repeat}"], model[0](inputs[index]).cpu(), atol=1e-5)
        attributes = trace.attributes_of(f"x{repeat}")
        assert (attributes["step"], attributes["valid_rows"]) == (str(index), str(10 + index))


def test_a_triton_kernel_with_a_wrong_tail_mask_is_explained():
    import triton
    import triton.language as tl

    globals()["tl"] = tl  # Triton looks names up in the module.

    @triton.jit
    def double(source, target, columns, limit, BLOCK: tl.constexpr):
        column = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
        at = tl.program_id(0) * columns + column
        tl.store(target + at, tl.load(source + at, mask=column < limit) * 2, mask=column < limit)

    x = torch.randn(48, 1000, device="cuda", dtype=torch.bfloat16)
    right, wrong = torch.zeros_like(x), torch.zeros_like(x)
    double[48, 8](x, right, 1000, 1000, 128)
    double[48, 8](x, wrong, 1000, 1000 // 128 * 128, 128)
    ks.testing.assert_close(right, x * 2)
    with pytest.raises(AssertionError, match=r"unwritten.*896\.\.999") as failure:
        ks.testing.assert_close(wrong, x * 2)
    print(failure.value)


def test_a_child_forked_after_the_import_can_use_the_card():
    script = """
import os, torch, kernelscope as ks
ks.testing.assert_close(torch.ones(9), torch.ones(9))
if os.fork() == 0:
    os._exit(int(ks.summarize(torch.ones(7, device="cuda")).sum))
assert os.waitstatus_to_exitcode(os.wait()[1]) == 7
"""
    subprocess.run([sys.executable, "-c", script], check=True, timeout=100)


def test_devices_and_benchmark():
    card, properties = ks.devices()[0], torch.cuda.get_device_properties(0)
    assert (card.name, card.multiprocessors) == (properties.name, properties.multi_processor_count)
    x = torch.randn(1 << 24, device="cuda")
    for stream in (torch.cuda.default_stream(), torch.cuda.Stream()):
        with torch.cuda.stream(stream):
            timing = ks.benchmark(x.neg_, bytes=2 * x.nbytes, max_seconds=0.1)
        assert (timing.device, timing.cache, timing.bound_by) == (0, "cold", "memory")
    calls = iter(range(20))
    with pytest.raises(StopIteration):
        ks.benchmark(lambda: x.add_(next(calls)), uncertainty=1e-9)
    torch.cuda.synchronize()
