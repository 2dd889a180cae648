"""Views of anything that speaks DLPack, JAX arrays among them."""

from typing import Any

from . import _core
from ._borrowed import Borrowed, no_gpu_reason, row_major_strides, view_of, view_of_pairs

# DLDeviceType: the CPU and pinned memory; CUDA, ROCm and managed memory.
CPU = 1
HOST_DEVICES = {CPU, 3, 11}
ROCM = 10
GPU_DEVICES = {2, ROCM, 13}

# DLDataTypeCode. The width completes the first names; the others have one width.
SIZED_TYPES = {0: "int", 1: "uint", 2: "float", 4: "bfloat", 5: "complex"}
FIXED_TYPES = {
    (6, 8): "bool",
    (10, 8): "e4m3fn",
    (11, 8): "e4m3fnuz",
    (12, 8): "e5m2",
    (13, 8): "e5m2fnuz",
    (14, 8): "e8m0",
    (15, 6): "e2m3",
    (16, 6): "e3m2",
    (17, 4): "e2m1",
}


def export_host_copy(tensor: Any) -> object:
    try:
        return tensor.__dlpack__(max_version=(1, 1), dl_device=(CPU, 0), copy=True)
    except (TypeError, BufferError, NotImplementedError) as error:
        refusal = f"view: {no_gpu_reason()}, and this {type(tensor).__name__} offers no copy; copy it to the host"
        raise _core.Error(refusal) from error


def export(tensor: Any) -> object:
    device_type = tensor.__dlpack_device__()[0]
    if device_type in GPU_DEVICES and no_gpu_reason():
        return export_host_copy(tensor)
    # The producer makes the null stream wait for the values. The protocol numbers it 1 on CUDA and 0 on ROCm.
    stream = None if device_type not in GPU_DEVICES else 0 if device_type == ROCM else 1
    try:
        return tensor.__dlpack__(stream=stream, max_version=(1, 1))
    except TypeError:  # A producer from before version 1.
        return tensor.__dlpack__(stream=stream)


def view_in(described: dict[str, Any], gpu: int | None) -> _core.View:
    code, bits, lanes, shape = (described[key] for key in ("code", "bits", "lanes", "shape"))
    dtype = f"{SIZED_TYPES[code]}{bits}" if code in SIZED_TYPES else FIXED_TYPES.get((code, bits))
    if dtype is None or (lanes != 1 and (bits, lanes) != (4, 2)):
        raise _core.Error(f"view: DLPack type {code} with {bits} bits and {lanes} lanes has no dtype here")
    strides = row_major_strides(shape) if described["strides"] is None else described["strides"]
    make = view_of_pairs if lanes == 2 else _core.View if bits < 8 and not described["padded"] else view_of
    return make(described["address"], dtype, shape, strides, gpu)


def borrow(tensor: Any) -> Borrowed:
    capsule = export(tensor)
    described = _core.read_dlpack(capsule)
    if described["device_type"] in HOST_DEVICES:
        return Borrowed(view_in(described, None), capsule, None, None)
    if described["device_type"] not in GPU_DEVICES:
        raise _core.Error(f"view: cannot read DLPack device type {described['device_type']}; copy it to the host")
    gpu = described["device_id"]
    _core.synchronize(gpu, 0)
    return Borrowed(view_in(described, gpu), capsule, gpu, None)
