"""What recording has to know about vLLM, SGLang and PyTorch's pipelines."""

import os
import sys
from types import FrameType

import torch

# Under these functions each runs its model on made-up values: to size its memory, to warm up, or to learn the shapes.
WARM_UPS = {
    "vllm": ("determine_available_memory", "compile_or_warm_up_model", "_dummy_run"),
    "sglang": ("_dummy_run",),
    "torch.distributed.pipelining": ("_shape_inference", "_forward_metadata_inference"),
}


def is_warm_up(frame: FrameType) -> bool:
    module = f"{frame.f_globals.get('__name__')}."
    return any(
        frame.f_code.co_name in names and module.startswith(f"{package}.") for package, names in WARM_UPS.items()
    )


def is_warming_up() -> bool:
    """Not while a CUDA graph is captured: its trace points are for the requests that replay it."""
    frame: FrameType | None = sys._getframe() if any(package in sys.modules for package in WARM_UPS) else None
    while frame is not None:
        if is_warm_up(frame):
            return not (torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing())  # type: ignore[no-untyped-call]
        frame = frame.f_back
    return False


def disable_compile_cache() -> None:
    """vLLM's key for a compiled model does not show trace points. It would load a graph without them, or leave one with
    them for the next plain run."""
    os.environ["VLLM_DISABLE_COMPILE_CACHE"] = "1"
