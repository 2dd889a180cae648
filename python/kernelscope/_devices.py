"""The GPUs of this machine."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from . import _core
from ._printed import Printed


@dataclass(frozen=True)
class Device:
    """`peak_flops` has an entry for each dtype with a known peak. None stands for what the driver would not say."""

    index: int
    name: str
    uuid: str
    pci_bus_id: str
    architecture: str
    multiprocessors: int
    warp_size: int
    l2_bytes: int
    shared_memory_per_block: int
    unified_memory: bool
    clock_hz: float
    peak_bandwidth: float | None
    peak_flops: dict[str, float]
    free_bytes: int | None
    total_bytes: int | None


@dataclass(frozen=True, repr=False)
class Devices(Printed):
    """A sequence of devices. If it is empty, `reason` says why."""

    _json: str = field(compare=False)
    _devices: tuple[Device, ...]
    reason: str

    def __len__(self) -> int:
        return len(self._devices)

    def __getitem__(self, index: int) -> Device:
        return self._devices[index]

    def __iter__(self) -> Iterator[Device]:
        return iter(self._devices)

    def to_json(self) -> str:
        """What `kernelscope devices --json` prints, which has the versions and the topology too."""
        return self._json


def devices() -> Devices:
    """Makes a context on every device, so a process that is forked afterwards cannot use the GPU."""
    fields = _core.devices()
    fields["_devices"] = tuple(Device(**each) for each in fields["_devices"])
    return Devices(**fields)
