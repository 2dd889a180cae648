"""Folders that the dumping code of SGLang, FlashInfer and transformers really writes, from small models on the CPU.

SGLang and FlashInfer need a GPU to be installed, so the one module of each is run from its wheel.
"""

import dataclasses
import json
import multiprocessing
import os
import sys
import types
import zipfile
from unittest import mock

import pytest

torch = pytest.importorskip("torch")
nn = torch.nn

WIDTH, TOKENS, LAYERS = 64, 16, 6


@pytest.fixture(scope="session")
def source_of(build):
    def read(project, member):
        folder = build / "dump-tools"
        wheels = sorted(folder.glob(f"{project}-*.whl"))
        if not wheels:
            pytest.skip(f"needs the wheel of {project}: tests/io/download_dump_tools {folder}")
        return zipfile.ZipFile(wheels[-1]).read(member)

    return read


def run_as_module(source):
    module = sys.modules["tool"] = types.ModuleType("tool")
    exec(source, vars(module))
    return module


def in_own_process(write, *arguments, **keywords):
    """The tools patch PyTorch, read the environment once, and name their folders after the process."""

    def work():
        torch.set_num_threads(1)
        torch.manual_seed(0)
        with torch.no_grad():
            write(*arguments, **keywords)

    process = multiprocessing.get_context("fork").Process(target=work)
    process.start()
    process.join()
    assert process.exitcode == 0


@pytest.fixture
def diff(kernelscope, tmp_path):
    """Compares the folders "reference" and "run"."""

    def run(*flags):
        done = kernelscope("diff", tmp_path / "reference", tmp_path / "run", "--json", *flags)
        assert done.returncode in (0, 1), done.stderr
        report = json.loads(done.stdout)
        return types.SimpleNamespace(
            ok=report["ok"],
            fault=(report["first_fault"] or {}).get("name"),
            names=[tensor["name"] for tensor in report["tensors"]],
            remarks=" ".join([*report["warnings"], *(note["text"] for note in report["notes"])]),
        )

    return run


def spoil(linear):
    linear.weight.data[WIDTH // 2 :] *= -8


# A model in SGLang's manner


@dataclasses.dataclass
class ForwardBatch:
    input_ids: torch.Tensor
    positions: torch.Tensor
    seq_lens: torch.Tensor


class Rotary(nn.Module):
    def __init__(self, angle):
        super().__init__()
        self.angle = torch.tensor(angle)

    def forward(self, query, key):
        return tuple(x * self.angle.cos() + x.roll(1, -1) * self.angle.sin() for x in (query, key))


class Layer(nn.Module):
    def __init__(self, rotary, rotary_name):
        super().__init__()
        self.qk_proj = nn.Linear(WIDTH, 2 * WIDTH)
        self.rotary_name = rotary_name
        self.add_module(rotary_name, rotary)
        self.o_proj = nn.Linear(WIDTH, WIDTH)

    def forward(self, hidden):
        query, key = getattr(self, self.rotary_name)(*self.qk_proj(hidden).chunk(2, -1))
        return hidden + self.o_proj(query * key.tanh())


class Body(nn.Module):
    def __init__(self, rotaries, rotary_name):
        super().__init__()
        self.embed_tokens = nn.Embedding(100, WIDTH)
        shared = [Rotary(0.5 + index) for index in range(rotaries)]
        self.layers = nn.ModuleList(Layer(shared[index % rotaries], rotary_name) for index in range(LAYERS))
        self.norm = nn.LayerNorm(WIDTH)

    def forward(self, batch):
        hidden = self.embed_tokens(batch.input_ids)
        for layer in self.layers:
            hidden = layer(hidden)
        return self.norm(hidden)


class Served(nn.Module):
    def __init__(self, wrong=None, rotaries=1, rotary_name="rotary_emb"):
        super().__init__()
        self.model = Body(rotaries, rotary_name)
        self.logits_processor = nn.Linear(WIDTH, WIDTH)
        if wrong:
            spoil(self.get_submodule(wrong))

    def forward(self, step):
        positions = torch.arange(TOKENS) + step * TOKENS
        return self.logits_processor(self.model(ForwardBatch(positions * 7 % 100, positions, positions[-1:] + 1)))


# SGLang's hooks


def write_passes(source, folder, layers=None, **settings):
    unused = type("Unused", (), {})
    sys.modules["sglang.srt.layers.logits_processor"] = types.SimpleNamespace(LogitsProcessorOutput=unused)
    sys.modules["sglang.srt.model_executor.forward_batch_info"] = types.SimpleNamespace(
        ForwardBatch=ForwardBatch, PPProxyTensors=unused
    )
    model = Served(**settings)
    run_as_module(source).register_forward_hook_for_model(model, folder, layers, tp_size=1, tp_rank=0, pp_rank=0)
    for step in range(2):
        model(step)


@pytest.fixture
def hooks(source_of, tmp_path):
    source = source_of("sglang", "sglang/srt/debug_utils/tensor_dump_forward_hook.py")
    return lambda side, **settings: in_own_process(write_passes, source, tmp_path / side, **settings)


@pytest.mark.parametrize(
    "settings",
    [{}, {"rotaries": 2}, {"rotary_name": "turn"}, {"rotaries": 2, "rotary_name": "turn"}, {"layers": [0, 3]}],
    ids=str,
)
def test_sglang_hooks_do_not_blame_a_shared_module(hooks, diff, settings):
    hooks("reference", **settings)
    hooks("run", wrong="model.layers.3.o_proj", **settings)
    found = diff()
    assert found.fault == "model.layers.3.o_proj"
    assert "layers share this module" in found.remarks


def test_sglang_hooks_of_one_layer_are_not_blamed_for_another(hooks, diff):
    hooks("reference", layers=[0])
    hooks("run", layers=[0], wrong="model.layers.3.o_proj")
    assert diff().fault == "model.norm"


def test_sglang_hooks_keep_a_module_that_each_layer_has_for_itself(hooks, diff):
    for side in ("reference", "run"):
        hooks(side, rotaries=LAYERS, rotary_name="turn")
    found = diff("--strict")
    assert found.ok and "model.layers.2.turn.1" in found.names and "share" not in found.remarks


def test_sglang_hooks_give_the_logits_the_step_that_made_them(hooks, load, tmp_path):
    hooks("run")
    order = [(tensor.attributes["step"], tensor.name) for tensor in load(tmp_path / "run").tensors]
    assert order[0] == ("0", "model.forward_batch_info.input_ids")
    second = order.index(("1", "model.forward_batch_info.input_ids#2"))
    assert order[second - 3 : second] == [("0", "model.norm"), ("0", "model"), ("0", "logits_processor")]


# SGLang's dumper


def write_with_dumper(source, folder, **settings):
    for name in ("zmq", "sglang.srt.managers.io_struct", "sglang.srt.runtime_context", "sglang.srt.utils"):
        sys.modules[name] = mock.Mock()
    os.environ.update(DUMPER_ENABLE="1", DUMPER_DIR=str(folder), DUMPER_NON_INTRUSIVE_MODE="all")
    dumper, model = run_as_module(source).dumper, Served(**settings)
    dumper.register_non_intrusive_dumper(model)
    for step in range(2):
        model(step)
        dumper.step()


def test_sglang_dumper_names_a_shared_module_after_the_layer_that_calls_it(source_of, diff, tmp_path):
    source = source_of("sglang", "sglang/srt/debug_utils/dumper.py")
    in_own_process(write_with_dumper, source, tmp_path / "reference")
    in_own_process(write_with_dumper, source, tmp_path / "run", wrong="model.layers.3.o_proj")
    found = diff("--strict")
    assert found.fault == "model.layers.3.o_proj.output"
    assert all(f"model.layers.{layer}.rotary_emb.output.1" in found.names for layer in range(LAYERS))


# FlashInfer


def leftovers(*shape):
    """What an allocator hands out differs from one process to the next."""
    generator = torch.Generator().manual_seed(os.getpid())
    return torch.randint(256, (*shape, 4), dtype=torch.uint8, generator=generator).view(torch.float32)[..., 0]


def write_calls(source, folder, wrong=None, safetensors="0", in_graph=False):
    os.environ.update(
        FLASHINFER_LOGLEVEL="10",
        FLASHINFER_LOGDEST=f"{folder}.log",
        FLASHINFER_DUMP_DIR=str(folder),
        FLASHINFER_DUMP_SAFETENSORS=safetensors,
    )
    tool = run_as_module(source)
    tool._is_current_stream_capturing = lambda: in_graph

    def finish(name, result):
        if name == wrong:
            result[TOKENS // 2 :] = 0
        return result

    @tool.flashinfer_api
    def rmsnorm(input: torch.Tensor, limits: tuple[float, float] = (0, 1), out: torch.Tensor | None = None):
        return finish("rmsnorm", out.copy_(nn.functional.rms_norm(input, [WIDTH])))

    @tool.flashinfer_api
    def softmax(logits):
        return finish("softmax", logits.softmax(-1))

    class DecodeWrapper:
        @tool.flashinfer_api
        def run(self, q, kv_cache, workspace_buffer, *, lse=None):
            scores = q @ kv_cache[0].T / 8
            lse.copy_(scores.logsumexp(-1))
            return finish("run", softmax(scores) @ kv_cache[1]), lse

    hidden, keys, values = (torch.randn(TOKENS, WIDTH) for _ in range(3))
    hidden = rmsnorm(hidden, out=leftovers(TOKENS, WIDTH))
    hidden, _ = DecodeWrapper().run(hidden, (keys, values), leftovers(1024), lse=leftovers(TOKENS))
    rmsnorm(hidden, (0, 1), leftovers(TOKENS, WIDTH))
    tool.flush_graph_dumps()


@pytest.fixture
def calls(source_of, tmp_path):
    source = source_of("flashinfer_python", "flashinfer/api_logging.py")
    return lambda side, **settings: in_own_process(write_calls, source, tmp_path / side, **settings)


@pytest.mark.parametrize("settings", [{}, {"safetensors": "1"}, {"in_graph": True}], ids=str)
def test_flashinfer_outputs_and_workspaces_raise_no_alarm(calls, diff, settings):
    calls("reference", **settings)
    calls("run", **settings)
    found = diff("--strict")
    assert found.ok and "leftovers" in found.remarks
    assert {"DecodeWrapper.run_call0001.inputs.arg_2__1", "rmsnorm_call0002.outputs.result"} <= set(found.names)


@pytest.mark.parametrize(
    ("wrong", "in_graph", "fault"),
    [
        ("rmsnorm", False, "rmsnorm_call0001.outputs.result"),
        ("softmax", False, "softmax_call0001.outputs.result"),
        ("run", False, "DecodeWrapper.run_call0001.outputs.result_0"),
        ("softmax", True, "softmax_call0001.flush_0001.outputs.result"),
    ],
)
def test_flashinfer_names_the_call_that_is_wrong(calls, diff, wrong, in_graph, fault):
    calls("reference", in_graph=in_graph)
    calls("run", in_graph=in_graph, wrong=wrong)
    assert diff().fault == fault


# transformers


@pytest.fixture(scope="module")
def llama():
    transformers = pytest.importorskip("transformers")
    torch.manual_seed(0)
    sizes = {"vocab_size": 64, "hidden_size": WIDTH, "intermediate_size": 96, "num_attention_heads": 2}
    return transformers.LlamaForCausalLM(transformers.LlamaConfig(num_hidden_layers=4, **sizes)).eval()


@pytest.fixture
def debugger(llama, tmp_path):
    from transformers.model_debugging_utils import model_addition_debugger_context

    def write(side, wrong=None, use_repr=False, **options):
        if wrong:
            spoil(llama.get_submodule(wrong))
        with model_addition_debugger_context(llama, str(tmp_path / side), use_repr=use_repr, **options):
            llama(torch.arange(TOKENS)[None], use_cache=False)

    return lambda side, **options: in_own_process(write, side, **options)


@pytest.mark.parametrize("prune", [False, True])
def test_transformers_debugger_is_read_in_execution_order(llama, debugger, load, tmp_path, prune):
    called = []
    leaves = {module: name for name, module in llama.named_modules() if not list(module.children())}
    with torch.nn.modules.module.register_module_forward_hook(lambda module, *_: called.append(leaves.get(module))):
        llama(torch.arange(TOKENS)[None], use_cache=False)

    debugger("run", do_prune_layers=prune)
    loaded = load(tmp_path / "run")
    assert (loaded.format, loaded.ordered, bool(loaded.warnings)) == ("transformers", True, prune)
    assert [name for name in loaded.names if name in leaves.values()] == list(filter(None, called))
    assert (loaded.names[0], loaded.names[-1]) == ("input", "output:logits")


def test_transformers_debugger_names_a_fault_in_a_pruned_layer(debugger, diff):
    debugger("reference")
    debugger("run", wrong="model.layers.2.self_attn.v_proj")
    assert diff("--strict").fault == "model.layers.2.self_attn.v_proj"


def test_transformers_debugger_pairs_with_a_trace(llama, debugger, diff, tmp_path):
    ks = pytest.importorskip("kernelscope")
    debugger("run", wrong="model.layers.1.mlp.up_proj", do_prune_layers=False)
    with torch.no_grad(), ks.trace(tmp_path / "reference", llama):
        llama(torch.arange(TOKENS)[None], use_cache=False)
    assert diff().fault == "model.layers.1.mlp.up_proj"


def test_transformers_debugger_without_values_says_what_to_do(debugger, refusal, tmp_path):
    debugger("run", use_repr=True)
    assert "use_repr=False" in refusal(tmp_path / "run")
