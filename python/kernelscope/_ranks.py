"""The rank of this process, where its launcher does not say it."""

import functools
import os
import sys

from . import _core

# Those that the recorder takes a rank from. KERNELSCOPE_RANKS and the recorder's other variables apply as they are.
LAUNCHER_RANKS = ("RANK", "WORLD_RANK", "OMPI_COMM_WORLD_RANK", "PMI_RANK", "SLURM_PROCID")


def has_launcher_rank() -> bool:
    return any(variable in os.environ for variable in LAUNCHER_RANKS)


def distributed_place() -> tuple[int | None, int | None]:
    """The rank and the world size of torch.distributed, if it is in use."""
    distributed = sys.modules.get("torch.distributed")
    if distributed and distributed.is_available() and distributed.is_initialized():
        return distributed.get_rank(), distributed.get_world_size()
    return None, None


@functools.cache
def offer_rank() -> None:
    """The workers of torch.multiprocessing.spawn give their ranks to init_process_group alone."""
    rank, world_size = distributed_place()
    if rank is not None and world_size is not None and world_size > 1 and not has_launcher_rank():
        _core.offer_rank(rank, world_size)


def is_tracing() -> bool:
    """The first call starts the trace that KERNELSCOPE_TRACE asks for."""
    offer_rank()
    return _core.tracing()


os.register_at_fork(after_in_child=offer_rank.cache_clear)
