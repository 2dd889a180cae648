"""Times `record`, `replay` and `diff` on one decoder: in f32, in bf16, and in bf16 with a note or a fault.

With a GPU it has Llama 3.2 1B's shape and random weights, and the traces take 7 GB under TMPDIR. Without one it is
SmolLM2-135M.
"""

import argparse
import contextlib
import shutil
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import kernelscope as ks
import torch
from diff_runs import first_line_of_diff, median_seconds, plain_pass, report, seconds
from torch import Tensor, nn
from transformers import AutoConfig, AutoModelForCausalLM

sys.path.insert(0, str(Path(__file__).with_name("models")))
from large_decoder import SHAPE, in_bf16, in_fp8

SMALL_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
CHANGED_LAYER = 5
ON_GPU = torch.cuda.is_available()
TOKENS, REPLAYED_TOKENS = (2048, 2048) if ON_GPU else (384, 16)
DIFF_REPEATS = 5


def change_output(module: nn.Module, change: Callable[[Tensor], Tensor]) -> None:
    module.register_forward_hook(lambda _module, _inputs, output: change(output))


def fp8_operands(layers: Any) -> None:
    def rounded(x: Tensor) -> Tensor:
        codes, scales = in_fp8(x)
        return (codes.float() * scales).to(x.dtype)

    for layer in layers:
        layer.mlp.up_proj.register_forward_pre_hook(lambda _module, inputs: rounded(inputs[0]))


def unwritten_rows(layers: Any) -> None:
    change_output(layers[CHANGED_LAYER].mlp.up_proj, lambda x: torch.cat([x[:, :-64], x[:, -64:] * 0], dim=1))


def wrong_scale(layers: Any) -> None:
    for layer in layers:
        layer.self_attn.scaling *= 1.5


def not_a_number(layers: Any) -> None:
    change_output(layers[CHANGED_LAYER].self_attn.v_proj, lambda x: x.masked_fill(x == x[:, 0].max(), torch.nan))


CHANGES: dict[str, Callable[[Any], None]] = {
    "fp8 operands": fp8_operands,
    "unwritten rows": unwritten_rows,
    "wrong scale in every layer": wrong_scale,
    "NaN": not_a_number,
}


def make_reference() -> Any:
    if not ON_GPU:
        return AutoModelForCausalLM.from_pretrained(SMALL_MODEL, dtype=torch.float32, use_cache=False)
    with torch.device("cuda"):
        return AutoModelForCausalLM.from_config(AutoConfig.for_model("llama", **SHAPE))  # type: ignore[no-untyped-call, unused-ignore]


class WideProducts(torch.overrides.TorchFunctionMode):
    """Most processors multiply bf16 slowly. The sums are in f32 either way."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func not in (nn.functional.linear, nn.functional.scaled_dot_product_attention):
            return func(*args, **(kwargs or {}))
        return func(*(x if x is None else x.float() for x in args), **(kwargs or {})).to(args[0].dtype)


def forward(model: Any, tokens: Tensor) -> None:
    with contextlib.nullcontext() if ON_GPU else WideProducts():
        model(tokens).logits[0, 0, 0].item()


def record(folder: Path, model: Any, tokens: Tensor) -> Path:
    with ks.trace(folder, model):
        forward(model, tokens)
    return folder


def save_from_hooks(folder: Path, model: Any, tokens: Tensor) -> None:
    """What people write today."""

    def save(name: str, _module: nn.Module, _inputs: object, output: object) -> None:
        if isinstance(output, Tensor):
            torch.save(output.cpu(), folder / f"{name}.pt")

    folder.mkdir()
    with contextlib.ExitStack() as hooks:
        for name, module in model.named_modules():
            hooks.enter_context(module.register_forward_hook(partial(save, name)))
        forward(model, tokens)


def time_record(folder: Path, run: Any, tokens: Tensor) -> None:
    plain = median_seconds(partial(forward, run, tokens), 1)
    by_hooks = seconds(partial(save_from_hooks, folder / "hooks", run, tokens))
    ours = seconds(partial(record, folder / "clean", run, tokens))
    shutil.rmtree(folder / "hooks")
    peer = {"hooks with torch.save": by_hooks}
    report(f"record a decoder on {TOKENS} tokens", ours, "s", "not recorded", plain, **peer)


def time_replay(reference: Any, run: Any, tokens: Tensor) -> None:
    both = sum(median_seconds(partial(forward, model, tokens), 1) for model in (reference, run))
    replay = partial(ks.replay, reference, run, (tokens,))
    ours = median_seconds(replay, 1) if ON_GPU else seconds(replay)
    report(f"replay a decoder on {REPLAYED_TOKENS} tokens", ours, "s", "running both models", both)


def time_clean_diff(program: str, reference: Path, run: Path) -> float:
    files = [file for folder in (reference, run) for file in folder.rglob("*.safetensors")]
    gigabytes = sum(file.stat().st_size for file in files) / 1e9
    diff = partial(first_line_of_diff, program, reference, run)
    if not diff().startswith("OK"):
        raise SystemExit(f"the right run gives {diff()}")
    ours, limit = (median_seconds(job, DIFF_REPEATS) for job in (diff, partial(plain_pass, files)))
    name = f"diff of a decoder's traces, {gigabytes:.1f} GB, clean"
    report(name, gigabytes / ours, "GB/s", "one plain pass", gigabytes / limit)
    return ours


def time_diffs(program: str, folder: Path, reference: Any, tokens: Tensor, keep: bool) -> None:
    clean = time_clean_diff(program, folder / "reference", folder / "clean")
    for name, change in CHANGES.items():
        run = in_bf16(reference)
        change(run.model.layers)
        diff = partial(first_line_of_diff, program, folder / "reference", record(folder / name, run, tokens))
        verdict = diff().split()[0].rstrip(":")
        report(
            f"diff of a decoder's traces, {name}: {verdict}", median_seconds(diff, DIFF_REPEATS), "s", "clean", clean
        )
        if not keep:
            shutil.rmtree(folder / name)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program")
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="write the traces there, and leave them")
    parser.add_argument("--no-replay", action="store_true")
    args = parser.parse_args()
    torch.manual_seed(0)
    torch.set_grad_enabled(False)
    reference = make_reference().eval()
    run = in_bf16(reference)
    tokens = torch.randint(reference.config.vocab_size, (1, TOKENS), device=reference.device)
    with tempfile.TemporaryDirectory() as scratch:
        folder = args.keep or Path(scratch)
        record(folder / "reference", reference, tokens)
        time_record(folder, run, tokens)
        time_diffs(args.program, folder, reference, tokens, keep=args.keep is not None)
    if not args.no_replay:
        time_replay(reference, run, tokens[:, :REPLAYED_TOKENS])


if __name__ == "__main__":
    main()
