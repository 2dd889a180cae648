#!/usr/bin/env python3
"""Runs check_batch_invariant and check_repeatable on models of transformers, and confirms each named operator by
calling it directly. Models have seeded random weights, unless --trained names one."""

import argparse
import importlib
import re
import sys
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import kernelscope as ks
import torch
import transformers
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
ROWS, TOKENS, WORDS = 16, 24, 4096
WIDTH = 2048 if DEVICE == "cuda" else 128
# Attention's backward pass adds atomically only across several blocks of keys.
TRAINING_TOKENS = 1024 if DEVICE == "cuda" else 32
DECODER = {"hidden_size": WIDTH, "intermediate_size": 4 * WIDTH, "num_hidden_layers": 2, "vocab_size": WORDS}
HEADS = {"num_attention_heads": WIDTH // 64, "num_key_value_heads": WIDTH // 128}
SETTINGS: dict[str, dict[str, Any]] = {
    "llama": DECODER | HEADS,
    "qwen3_moe": DECODER | HEADS | {"num_experts": 8, "num_experts_per_tok": 2, "moe_intermediate_size": WIDTH},
    "bert": DECODER | {"num_attention_heads": WIDTH // 64},
    "resnet": {"depths": [1, 1], "hidden_sizes": [WIDTH // 4, WIDTH // 2]},
}
NAMED = re.compile(r": aten\.(\w+)\.(\w+) in (\S+) .*gives other bits for equal inputs")

Call = tuple[tuple[Any, ...], dict[str, Any]]
Inputs = Callable[[slice], dict[str, Any]]


class Calls(TorchDispatchMode):
    """Keeps the arguments of one operator, while it is `active`."""

    def __init__(self, operator: Any) -> None:
        super().__init__()  # type: ignore[no-untyped-call, unused-ignore]
        self.operator, self.active = operator, True
        self.calls: list[Call] = []

    def __torch_dispatch__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if self.active and function is self.operator:
            self.calls.append((args, kwargs or {}))
        return function(*args, **(kwargs or {}))


def tensors_of(value: Any) -> list[Tensor]:
    return [each for each in (value if isinstance(value, tuple) else (value,)) if isinstance(each, Tensor)]


def differing(alone: Tensor, batched: Tensor, row: int) -> int:
    part = batched if batched.shape == alone.shape else batched[row * len(alone) :][: len(alone)]
    return int((alone != part).sum())


def observe(model: Any, inputs: dict[str, Any], operator: Any, path: str) -> tuple[list[Call], list[Tensor]]:
    """The operator's calls within the module, and the outputs of all modules that end before it begins."""
    calls = Calls(operator)
    earlier: list[Tensor] = []
    begun: list[bool] = []

    def begin(*_: Any) -> None:
        calls.active = not begun
        begun.append(True)

    def end(module: Any, _: Any, output: Any) -> None:
        if not begun:
            earlier.extend(each.clone() for each in tensors_of(output)[:1])
        if module is model.get_submodule(path):
            calls.active = False

    calls.active = False
    hooks = [module.register_forward_hook(end) for module in model.modules()]
    hooks.append(model.get_submodule(path).register_forward_pre_hook(begin))
    with calls:
        model(**inputs)
    for hook in hooks:
        hook.remove()
    return calls.calls, earlier


def confirm_batch(model: Any, inputs: Inputs, operator: Any, path: str, message: str) -> bool:
    row, size = map(int, re.findall(r"row (\d+) alone and in a batch of (\d+)", message)[0])
    alone, before_alone = observe(model, inputs(slice(row, row + 1)), operator, path)
    batched, before_batched = observe(model, inputs(slice(size)), operator, path)
    if any(map(partial(differing, row=row), before_alone, before_batched)):
        return False
    for (args, kwargs), (batch_args, batch_kwargs) in zip(alone, batched, strict=True):
        if any(map(partial(differing, row=row), tensors_of(args), tensors_of(batch_args))):
            return False
        results = tensors_of(operator(*args, **kwargs))[0], tensors_of(operator(*batch_args, **batch_kwargs))[0]
        if count := differing(*results, row):
            return re.search(rf"result +{count} of ", message) is not None
    return False


def confirm_repeat(function: Callable[[], Any], operator: Any, path: str, message: str) -> bool:
    with Calls(operator) as calls:  # type: ignore[no-untyped-call, unused-ignore]
        function()
    for args, kwargs in calls.calls:
        results = [tensors_of(operator(*args, **kwargs)) for _ in range(4)]
        if not all(all(map(torch.equal, results[0], other)) for other in results[1:]):
            return True
    return False


def report(title: str, check: Callable[[], Any], confirm: Callable[[Any, str, str], bool]) -> bool | None:
    """Whether the named operator was confirmed. None if none was named for equal inputs."""
    start = time.perf_counter()
    try:
        message = str(check())
    except AssertionError as failure:
        message = str(failure)
    print(f"\n== {title} ({time.perf_counter() - start:.1f} s)\n{message}")
    if not (named := NAMED.search(message.splitlines()[0])):
        return None
    confirmed = confirm(getattr(getattr(torch.ops.aten, named[1]), named[2]), named[3], message)
    print("confirmed by a direct call" if confirmed else "NOT CONFIRMED")
    return confirmed


def built(name: str, trained: bool, dtype: torch.dtype) -> Any:
    loader: Any = transformers.AutoModel
    if trained:
        return loader.from_pretrained(name, dtype=dtype).to(DEVICE).eval()
    with torch.device(DEVICE):
        return loader.from_config(transformers.AutoConfig.for_model(name, **SETTINGS[name]), dtype=dtype).eval()


def scenes(name: str, model: Any, rows: int) -> dict[str, Inputs]:
    if name == "resnet":
        pictures = torch.randn(rows, 3, 64, 64, device=DEVICE, dtype=model.dtype)
        return {"pictures": lambda part: {"pixel_values": pictures[part]}}
    ids = torch.randint(WORDS, (rows, TOKENS), device=DEVICE)

    def decoding(part: slice) -> dict[str, Any]:
        cache = model(ids[:, :-1], use_cache=True).past_key_values
        cache.batch_select_indices(torch.arange(rows, device=DEVICE)[part])
        return {"input_ids": ids[part, -1:], "past_key_values": cache}

    return {"prompt": lambda part: {"input_ids": ids[part]}} | ({} if name == "bert" else {"one token": decoding})


def gradients(model: Any, ids: Tensor) -> tuple[Tensor, ...]:
    return torch.autograd.grad(model(ids).last_hidden_state[..., 0].float().square().mean(), list(model.parameters()))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=SETTINGS, default=list(SETTINGS))
    parser.add_argument("--trained", help="the name of a decoder")
    parser.add_argument("--dtype", choices=["bfloat16", "float16", "float32"], default="bfloat16")
    parser.add_argument("--liger", action="store_true", help="use Liger's Triton kernels in llama")
    parser.add_argument("--rows", type=int, default=ROWS)
    options = parser.parse_args()
    if options.liger:
        importlib.import_module("liger_kernel.transformers").apply_liger_kernel_to_llama()
    print(torch.cuda.get_device_name() if DEVICE == "cuda" else "CPU", torch.__version__, transformers.__version__)
    torch.manual_seed(0)
    verdicts = []
    for name in [options.trained] if options.trained else options.only:
        model = built(name, bool(options.trained), getattr(torch, options.dtype))
        with torch.no_grad():
            for scene, inputs in scenes(name, model, options.rows).items():
                whole = inputs(slice(None))
                check = partial(ks.testing.check_batch_invariant, model, kwargs=whole)
                verdicts.append(report(f"{name}, {scene}, batch", check, partial(confirm_batch, model, inputs)))
            check = partial(ks.testing.check_repeatable, model, kwargs=whole)
            verdicts.append(report(f"{name}, repeated", check, partial(confirm_repeat, partial(model, **whole))))
        if name == "llama":
            step = partial(gradients, model, torch.randint(WORDS, (2, TRAINING_TOKENS), device=DEVICE))
            check = partial(ks.testing.check_repeatable, step)
            verdicts.append(report(f"{name}, gradients, repeated", check, partial(confirm_repeat, step)))
    print(f"\n{verdicts.count(True)} named operators confirmed, {verdicts.count(False)} not, in {len(verdicts)} checks")
    return int(False in verdicts)


if __name__ == "__main__":
    sys.exit(main())
