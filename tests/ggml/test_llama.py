import json
import os
import signal
import socket
import subprocess
import sys
import time
import urllib.request
from pathlib import Path

import numpy as np
import pytest

PROMPT = "a_ferry,at_dawn"
EXACT_CACHE = ["-ctk", "f32", "-ctv", "f32"]
# Relative errors of two layers: in f32, with an f16 cache, and with 8-bit or 4-bit blocks.
F32, F16, Q8, Q4 = 1e-5, 3e-3, 0.03, 0.4


def listed(tensor):
    return tensor["values"].ravel().tolist()


def assert_rows_are_right(step, expected, limit):
    """Takes from each expected tensor the rows that the trace says it has."""
    by_stored_name = {tensor["stored"]: tensor for tensor in step.values()}
    for name in expected.keys() & step.keys():
        wanted = expected[name][listed(by_stored_name[step[name]["positions"]])]
        assert step[name]["values"].shape == wanted.shape, name
        assert np.linalg.norm(step[name]["values"] - wanted) < limit * np.linalg.norm(wanted), name


def assert_sequence_is_right(steps, tiny, limit):
    tokens = [token for step in steps for token in listed(step["tokens"])]
    assert [position for step in steps for position in listed(step["positions"])] == list(range(len(tokens)))
    expected = tiny.forward(tokens)
    assert expected.keys() <= steps[-1].keys()
    for step in steps:
        assert_rows_are_right(step, expected, limit)


@pytest.fixture(scope="module")
def generation(llama, tiny, record):
    return record(llama.completion(tiny.gguf(), PROMPT, *EXACT_CACHE, new_tokens=3))


def test_the_prompt_and_each_new_token_are_a_step_and_warm_up_is_none(generation, tiny):
    steps = generation.steps()
    chosen = [[int(step["result_output"]["values"].argmax())] for step in steps]
    assert [listed(step["tokens"]) for step in steps] == [tiny.tokens(PROMPT), *chosen[:2]]
    assert_sequence_is_right(steps, tiny, F32)


def test_it_says_what_was_recorded_and_what_watching_changes(generation):
    count = sum(map(len, generation.steps()))
    assert generation.stderr.splitlines()[-1].startswith(f"kernelscope: recorded {count} tensors in 3 steps (")
    assert "undoes their fusion" in generation.stderr
    assert "warm-up runs are left out" in generation.stderr


def test_nodes_name_their_operation_inputs_and_weights(generation, tiny):
    step = generation.steps()[1]

    def origin(name):
        return step[name]["op"], set(step[name].get("inputs", [])), step[name].get("weights", [])

    assert origin("tokens") == ("input", set(), [])
    assert step["tokens"]["model"] == str(tiny.gguf())
    assert step["tokens"]["positions"] == "positions#2"
    assert origin("Qcur-1") == ("MUL_MAT", {"attn_norm-1#2"}, ["blk.1.attn_q.weight=F32"])
    assert origin("Qcur-1.rope") == ("ROPE", {"Qcur-1#2", "positions#2"}, [])
    # Older builds give the scores no name.
    scores = next(name for name in step if "Qcur-1.rope#2" in step[name].get("inputs", []))
    assert origin(scores) == ("MUL_MAT", {"Qcur-1.rope#2", "Kcur-1.rope#2"}, ["cache_k_l1=F32"])
    assert origin("l_out-0") == ("ADD", {"ffn_out-0#2", "ffn_inp-0#2"}, [])
    assert "positions" not in step[scores]


def test_every_input_is_earlier_in_the_trace(generation):
    seen = set()
    for tensor in (tensor for step in generation.steps() for tensor in step.values()):
        assert tensor["op"] == "input" or tensor["inputs"], tensor["stored"]
        assert set(tensor.get("inputs", [])) <= seen
        seen.add(tensor["stored"])


def test_a_batch_in_pieces(llama, tiny, record, kernelscope, generation):
    pieces = record(llama.completion(tiny.gguf(), PROMPT, *EXACT_CACHE, "-ub", "5"))
    steps = pieces.steps()
    assert [len(listed(step["tokens"])) for step in steps] == [5, 5, 5, 1]
    assert ["result_output" in step for step in steps] == [False, False, False, True]
    assert_sequence_is_right(steps, tiny, F32)
    assert kernelscope("diff", generation.folder, pieces.folder).returncode == 0


@pytest.mark.parametrize(("cache", "limit"), [("f16", F16), ("q8_0", Q8)])
def test_flash_attention_and_its_cache(llama, tiny, record, kernelscope, generation, cache, limit):
    flash = record(llama.completion(tiny.gguf(), PROMPT, "-ctk", cache, "-ctv", cache, flash=True))
    (step,) = flash.steps()
    assert_sequence_is_right([step], tiny, limit)
    attention = next(tensor for tensor in step.values() if tensor["op"] == "FLASH_ATTN_EXT")
    assert attention["weights"] == [f"cache_{part}_l0={cache.upper()}" for part in "kv"]
    report = kernelscope("diff", generation.folder, flash.folder)
    assert report.returncode == 0, report.stdout


def test_quantised_weights(llama, tiny, record):
    (step,) = record(llama.completion(tiny.gguf("Q4_0"), PROMPT)).steps()
    assert step["ffn_gate-0"]["weights"] == ["blk.0.ffn_gate.weight=Q4_0"]
    assert_sequence_is_right([step], tiny, Q4)


def test_chosen_names_and_steps_keep_their_edges(llama, tiny, record):
    command = llama.completion(tiny.gguf(), PROMPT, new_tokens=4)
    steps = record(command, "--names", "l_out-?", "--steps", "1-2").steps()
    assert [step["l_out-0"]["step"] for step in steps] == [1, 2]
    assert list(steps[1]) == ["positions", "tokens", "output_positions", "output_rows", "l_out-0", "l_out-1"]
    assert set(steps[1]["l_out-1"]["inputs"]) == {"l_out-0#2", "positions#2", "output_rows#2"}
    assert {"blk.1.attn_q.weight=F32", "cache_v_l1=F16"} <= set(steps[1]["l_out-1"]["weights"])
    assert "no tensor has the chosen names" in record(command, "--names", "nothing", status=2).stderr


def test_through_ctypes_the_logits_are_the_same_bit_for_bit(llama, tiny, record, unwatched):
    script, tokens = Path(__file__).with_name("through_ctypes.py"), ",".join(map(str, tiny.tokens(PROMPT)))
    command = [sys.executable, script, llama.prefix / "lib/libllama.so", tiny.gguf("Q8_0"), tokens]
    recording = record(command)
    (step,) = recording.steps()
    assert step["result_output"]["values"].tobytes() == recording.stdout == unwatched(command)
    assert step["tokens"]["model"] == str(tiny.gguf("Q8_0"))
    assert_sequence_is_right([step], tiny, Q8)


def test_the_programs_own_callback_still_sees_its_nodes(llama, tiny, record, unwatched, tmp_path):
    (tmp_path / "text").write_text(PROMPT * 5)
    matrix = tmp_path / "imatrix.gguf"
    command = llama.program("imatrix", tiny.gguf(), "-f", tmp_path / "text", "-c", "32", "-b", "32", "-o", matrix)
    unwatched(command)
    expected = matrix.read_bytes()
    matrix.unlink()
    steps = record(command).steps()
    assert matrix.read_bytes() == expected
    assert_sequence_is_right(steps[:1], tiny, F16)


def test_several_sequences_in_a_batch(llama, tiny, record, tmp_path):
    (tmp_path / "text").write_text(PROMPT * 3)
    command = llama.program("perplexity", tiny.gguf(), "-f", tmp_path / "text", "-c", "16", "-b", "32", "--chunks", "2")
    (step,) = record(command).steps()
    assert listed(step["positions"]) == [*range(16)] * 2
    first, second = step["tokens"]["values"].reshape(2, 16)
    assert first.tolist() != second.tolist()
    rows = listed(step["output_rows"])
    assert listed(step["output_positions"]) == [row % 16 for row in rows]
    expected = np.concatenate([tiny.forward(tokens)["result_output"] for tokens in (first, second)])[rows]
    assert np.linalg.norm(step["result_output"]["values"] - expected) < F16 * np.linalg.norm(expected)


def test_two_models_are_told_apart(llama, tiny, record):
    target, draft = tiny.gguf(), tiny.gguf("Q8_0")
    recording = record(llama.program("speculative", target, "-md", draft, "-p", PROMPT, "-n", "2"))
    used = {(step["tokens"]["model"], *step["Qcur-0"]["weights"]) for step in recording.steps()}
    assert used == {(str(target), "blk.0.attn_q.weight=F32"), (str(draft), "blk.0.attn_q.weight=Q8_0")}
    assert "several models" in recording.stderr


def ask_when_ready(server, request):
    while server.poll() is None:
        try:
            return json.load(urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request))
        except OSError:
            time.sleep(0.05)
    raise AssertionError("the server ended")


def test_a_server_is_recorded_until_it_is_told_to_stop(llama, tiny, build, tmp_path, kernelscope):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = llama.program("server", tiny.gguf(), "--host", "127.0.0.1", "--port", str(port))
    question = json.dumps({"prompt": tiny.tokens(PROMPT), "n_predict": 2, "grammar": "root ::= [a-z]+"}).encode()
    with subprocess.Popen([build / "bin/kernelscope", "record", tmp_path, "--", *command]) as server:
        try:
            answer = ask_when_ready(server, urllib.request.Request(f"http://127.0.0.1:{port}/completion", question))
        finally:
            server.send_signal(signal.SIGINT)
    assert server.returncode == 0
    shown = json.loads(kernelscope("show", tmp_path, "--json").stdout)
    assert shown["warnings"] == []
    fed = [tensor for tensor in shown["tensors"] if tensor["name"].startswith("tokens")]
    assert [tensor["shape"] for tensor in fed] == [[1, answer["tokens_evaluated"]], [1, 1]]


def edges_of(step):
    return {
        name: ([source.partition("#")[0] for source in tensor.get("inputs", [])], tensor.get("weights"))
        for name, tensor in step.items()
    }


@pytest.mark.skipif("LLAMA_DEVICE" not in os.environ, reason="LLAMA_DEVICE does not name a device, such as Vulkan0")
@pytest.mark.parametrize("layers", ["2", "99"])
def test_on_a_device(llama, tiny, record, generation, layers):
    """With some layers or all on it. Token by token, as a software device takes minutes to compile larger products."""
    options = ["--device", os.environ["LLAMA_DEVICE"], "-ngl", layers, "-ub", "1", *EXACT_CACHE]
    steps = record(llama.completion(tiny.gguf(), "ab", *options)).steps()
    assert_sequence_is_right(steps, tiny, F16)
    assert edges_of(steps[-1]) == edges_of(generation.steps()[-1])
