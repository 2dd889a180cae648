#!/usr/bin/env python3
"""Replays a live decoder of the shape of Llama 3.2 1B on a GPU: its time and memory, and two faults under real fp8."""

from __future__ import annotations

import copy
import statistics
import sys
import time
from typing import Any

import kernelscope as ks
import torch
from torch import Tensor, nn
from transformers import AutoConfig, AutoModelForCausalLM

SHAPE = {
    "vocab_size": 128256,
    "hidden_size": 2048,
    "intermediate_size": 8192,
    "num_hidden_layers": 16,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "tie_word_embeddings": True,
    "use_cache": False,
}
TOKENS, TOKENS_ON_CPU = 2048, 64
REPEATS = 5
LARGEST_FP8 = 448
GIB = 1 << 30


def in_fp8(rows: Tensor) -> tuple[Tensor, Tensor]:
    scales = rows.float().abs().amax(-1, keepdim=True).clamp_min(1e-12) / LARGEST_FP8
    return (rows / scales).to(torch.float8_e4m3fn), scales


class Fp8Linear(nn.Module):
    """The card's own product of fp8 operands, with a scale for each row."""

    def __init__(self, linear: nn.Linear) -> None:
        super().__init__()
        self.codes, self.scales = in_fp8(linear.weight.detach())

    def forward(self, x: Tensor) -> Tensor:
        codes, scales = in_fp8(x.flatten(0, -2))
        result = torch._scaled_mm(codes, self.codes.T, scales, self.scales.T, out_dtype=x.dtype)
        return result.view(*x.shape[:-1], -1)


def in_bf16(reference: nn.Module) -> Any:
    """Buffers, such as rotary frequencies, stay f32."""
    weights = {id(weight): nn.Parameter(weight.bfloat16(), False) for weight in reference.parameters()}
    return copy.deepcopy(reference, weights)


def expect(title: str, report: ks.Report, names: list[str]) -> bool:
    found = [fault.name for fault in report.faults]
    print(
        f"{title}: {report.verdict} in {len(report.tensors)} steps {found}, sensitivity {report.sensitivity.median:.2g}"
    )
    return found == names and report.verdict != "undecided"


def measure(reference: nn.Module, run: nn.Module, tokens: Tensor, **keywords: Any) -> bool:
    models = torch.cuda.memory_allocated()
    torch.cuda.reset_peak_memory_stats()
    seconds = []
    for _ in range(1 + REPEATS):
        start = time.perf_counter()
        report = ks.replay(reference, run, (tokens,), keywords)
        torch.cuda.synchronize()
        seconds.append(time.perf_counter() - start)
    more = torch.cuda.max_memory_allocated() - models
    print(
        f"{TOKENS} tokens {keywords}: {statistics.median(seconds[1:]):.2f} s, and {seconds[0]:.2f} s at first; "
        f"{models / GIB:.1f} GiB for the models and {more / GIB:.1f} GiB more"
    )
    return expect("bf16", report, [])


def main() -> int:
    torch.manual_seed(0)
    torch.set_grad_enabled(False)
    print(torch.cuda.get_device_name(), "with PyTorch", torch.__version__)
    with torch.device("cuda"):
        reference: Any = AutoModelForCausalLM.from_config(AutoConfig.for_model("llama", **SHAPE)).eval()  # type: ignore[no-untyped-call, unused-ignore]
        tokens = torch.randint(reference.config.vocab_size, (1, TOKENS))
    run = in_bf16(reference)
    results = [measure(reference, run, tokens), measure(reference, run, tokens, logits_to_keep=1)]

    for parent in list(run.model.layers.modules()):
        for name, child in parent.named_children():
            if isinstance(child, nn.Linear):
                setattr(parent, name, Fp8Linear(child))
    results.append(expect("fp8", ks.replay(reference, run, (tokens,)), []))
    run.model.layers[11].self_attn.scaling *= 1.1
    run.model.layers[14].mlp.act_fn = nn.GELU()
    faults = ["model.layers.11.self_attn.o_proj:input", "model.layers.14.mlp.act_fn"]
    results.append(expect("fp8 with two faults", ks.replay(reference, run, (tokens,)), faults))

    start = time.perf_counter()
    report = ks.replay(reference.cpu(), run, (tokens[:, :TOKENS_ON_CPU],))
    results.append(expect(f"the reference on the CPU, {time.perf_counter() - start:.0f} s", report, faults))
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
