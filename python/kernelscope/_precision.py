"""The precision that PyTorch's settings let into a module's output, where its dtype would hide it."""

from typing import Any

import torch

from ._borrowed import dtype_name

CUDNN_MODULES = (torch.nn.modules.conv._ConvNd, torch.nn.RNNBase)


def allows_tf32(backend: Any, operation: str | None) -> bool:
    """Once the newer setting has been used, reading the older one raises."""
    settings = backend if operation is None else getattr(backend, operation, None)
    precision = getattr(settings, "fp32_precision", None)
    return bool(backend.allow_tf32 if precision is None else precision == "tf32")


def uses_tf32(module: torch.nn.Module) -> bool:
    """Convolutions use TF32 unless told otherwise, and matrix products only when told to."""
    operation = "rnn" if isinstance(module, torch.nn.RNNBase) else "conv"
    in_cudnn = isinstance(module, CUDNN_MODULES) and allows_tf32(torch.backends.cudnn, operation)
    return in_cudnn or allows_tf32(torch.backends.cuda.matmul, None)


def precision_of(tensor: Any, tf32: bool) -> str:
    """Empty if the dtype tells it."""
    if not tensor.is_floating_point() or not (tensor.is_cuda or tensor.is_cpu):
        return ""
    device_type = tensor.device.type
    if torch.is_autocast_enabled(device_type):
        return dtype_name(torch.get_autocast_dtype(device_type))
    return "tf32" if tf32 and tensor.is_cuda and tensor.dtype == torch.float32 else ""
