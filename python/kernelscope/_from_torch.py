"""Views of PyTorch tensors. DLPack will not do: it refuses gradients, and tensors on any device but the current one."""

from typing import Any

import torch

from ._borrowed import Borrowed, dtype_name, no_gpu_reason, view_of, view_of_pairs
from ._core import Error
from ._dtensors import is_distributed

# The private call is the one that Triton uses. The public one is slower, since it builds a Stream object.
stream_of = getattr(torch._C, "_cuda_getCurrentRawStream", lambda gpu: torch.cuda.current_stream(gpu).cuda_stream)


def dense(tensor: Any) -> Any:
    """The same values in plain strided memory. Only a tensor that has no such memory is copied."""
    if hasattr(tensor, "trigger_wait"):  # The pending result of a functional collective.
        tensor = tensor.trigger_wait()
    if is_distributed(tensor):
        raise Error("view: a DTensor is spread over ranks; pass its to_local() or full_tensor()")
    if tensor.is_meta:
        raise Error("view: a tensor on the meta device has no values")
    if tensor.requires_grad:
        tensor = tensor.detach()
    if tensor.is_nested:
        tensor = torch.nested.to_padded_tensor(tensor, 0)
    elif tensor.layout != torch.strided:
        tensor = tensor.to_dense()
    elif tensor.is_quantized:
        tensor = tensor.dequantize()
    # These two flags stand for a change of sign that the memory does not show.
    if tensor.is_conj() or tensor.is_neg():
        tensor = tensor.resolve_conj().resolve_neg()
    return tensor if tensor.is_cuda or tensor.is_cpu else tensor.cpu()


def local_part(tensor: Any) -> Any:
    return tensor.to_local() if is_distributed(tensor) else tensor


def address_of(tensor: Any) -> int:
    refusal = (
        f"view: this {type(tensor).__name__} has no memory to read; "
        "tensors inside vmap or torch.func, fake tensors and wrapper subclasses have none"
    )
    try:
        address: int = tensor.data_ptr()
    except RuntimeError as error:
        raise Error(refusal) from error
    # FSDP frees the storage under a tensor that keeps its shape. Its address is then no more than an offset.
    if tensor.numel() > 0 and address == tensor.storage_offset() * tensor.element_size():
        raise Error(refusal)
    return address


def host_copy(tensor: Any) -> Any:
    address_of(tensor)  # PyTorch itself would read freed storage.
    if torch.cuda.is_current_stream_capturing():
        raise Error(f"view: {no_gpu_reason()}, and a tensor cannot be copied to the host while a graph is captured")
    if dtype_name(tensor.dtype) != "float4_e2m1fn_x2":
        return tensor.cpu()
    # The strides say which axis the pairs extend, so they must stay as they are.
    span = 1 + sum((length - 1) * stride for length, stride in zip(tensor.shape, tensor.stride(), strict=True))
    memory = tensor.view(torch.uint8).as_strided((span if tensor.numel() else 0,), (1,)).cpu()
    return memory.as_strided(tensor.shape, tensor.stride()).view(tensor.dtype)


def borrow(tensor: Any) -> Borrowed:
    tensor = dense(tensor)
    if tensor.is_cuda and no_gpu_reason():
        tensor = host_copy(tensor)
    gpu = tensor.get_device() if tensor.is_cuda else None
    dtype = dtype_name(tensor.dtype)
    if dtype == "float4_e2m1fn_x2":
        view = view_of_pairs(address_of(tensor), "e2m1", tensor.shape, tensor.stride(), gpu)
    else:
        view = view_of(address_of(tensor), dtype, tensor.shape, tensor.stride(), gpu)
    return Borrowed(view, tensor, gpu, None if gpu is None else stream_of(gpu))
