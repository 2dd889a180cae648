"""What a rank records of a DTensor. Gathering the whole would hang unless every rank reached the same trace point."""

import math
import sys
from typing import Any

# For `parts`: neither joining the ranks' values nor adding them gives the whole.
NO_PARTS = 0


def is_distributed(tensor: object) -> bool:
    """Under torch.compile, hasattr would deny a DTensor's attributes."""
    return isinstance(tensor, getattr(sys.modules.get("torch.distributed.tensor"), "DTensor", ()))


def pending_reduction(placement: Any) -> str:
    """Empty for none. The subclasses of Partial, such as those of a norm and of an embedding, are more than a sum."""
    if not placement.is_partial():
        return ""
    kind = type(placement).__name__
    return str(placement.reduce_op) if kind == "Partial" else kind


def spread_of(tensor: Any) -> list[tuple[str, int]]:
    """For each axis of the mesh on which the ranks differ, the pending reduction and the number of ranks."""
    axes = [(placement, tensor.device_mesh.size(axis)) for axis, placement in enumerate(tensor.placements)]
    return [
        (pending_reduction(placement), ranks) for placement, ranks in axes if ranks > 1 and not placement.is_replicate()
    ]


def parts_of(tensor: Any) -> int:
    """How many ranks' shards or partial sums make the whole."""
    if not is_distributed(tensor):
        return 1
    spread = spread_of(tensor)
    if any(reduction not in ("", "sum", "avg") for reduction, _ in spread):
        return NO_PARTS
    return math.prod([ranks for _, ranks in spread])


def own_part(tensor: Any) -> Any:
    """The rank's shard, or its term of the sum."""
    if not is_distributed(tensor):
        return tensor
    averaged = math.prod([ranks for reduction, ranks in spread_of(tensor) if reduction == "avg"])
    local = tensor.to_local()
    return local if averaged == 1 else local / averaged
