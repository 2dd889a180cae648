"""One model spread over the ranks of torchrun or mpirun in several ways, each clean and with a fault on the last rank.

Usage: distributed.py FOLDER. The traces are FOLDER/WAY/clean and FOLDER/WAY/faulty.
"""

import os
import sys
from pathlib import Path

import kernelscope as ks
import sliced_weights
import torch
import torch.distributed as dist
from torch import nn

WIDTH, LAYERS = 64, 4


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm, self.up, self.act = nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 4 * WIDTH), nn.GELU()
        self.down = nn.Linear(4 * WIDTH, WIDTH)

    def forward(self, x):
        return x + self.down(self.act(self.up(self.norm(x))))


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.ModuleDict({str(index): Block() for index in range(LAYERS)})

    def forward(self, x):
        for layer in self.layers.values():
            x = layer(x)
        return x


def whole():
    torch.manual_seed(0)
    return Model(), torch.randn(8, 12, WIDTH)


def train(model, x):
    model(x).square().sum().backward()


def tensor_parallel(model, x, mesh):
    from torch.distributed.tensor import parallel

    plan = {"up": parallel.ColwiseParallel(use_local_output=False), "down": parallel.RowwiseParallel()}
    for layer in model.layers.values():
        parallel.parallelize_module(layer, mesh, plan)
    return lambda: train(model, x)


def fully_sharded(model, x, mesh):
    from torch.distributed.fsdp import fully_shard

    for module in (*model.layers.values(), model):
        fully_shard(module, mesh=mesh)
    return lambda: train(model, x.chunk(mesh.size())[mesh.get_rank()])


def pipeline(model, x, mesh):
    from torch.distributed.pipelining import PipelineStage, ScheduleGPipe

    rank, ranks = mesh.get_rank(), mesh.size()
    for index in range(LAYERS):
        if index * ranks // LAYERS != rank:
            del model.layers[str(index)]
    schedule = ScheduleGPipe(PipelineStage(model, rank, ranks, torch.device("cpu")), n_microbatches=ranks)
    return lambda: schedule.step(*([x] if rank == 0 else []))


WAYS = (tensor_parallel, fully_sharded, pipeline)


def statistics(x):
    for name, value in ("sum", x.sum(0)), ("mean", x.mean(0)), ("rows", x), ("largest", x.amax(0)):
        ks.record(name, value)


def main(folder):
    if "OMPI_COMM_WORLD_RANK" in os.environ:
        rank, ranks = int(os.environ["OMPI_COMM_WORLD_RANK"]), int(os.environ["OMPI_COMM_WORLD_SIZE"])
        dist.init_process_group("gloo", init_method=(folder / "store").as_uri(), rank=rank, world_size=ranks)
    else:
        dist.init_process_group("gloo")
    from torch.distributed.tensor import Shard, distribute_tensor, init_device_mesh

    mesh = init_device_mesh("cpu", (dist.get_world_size(),))
    for way in WAYS:
        for name in ("clean", "faulty"):
            model, x = whole()
            if name == "faulty" and mesh.get_rank() == mesh.size() - 1:
                model.layers[str(LAYERS - 1)].act = nn.SiLU()
            step = way(model, x, mesh)
            with ks.trace(folder / way.__name__ / name, model, gradients=way is not pipeline):
                step()
    sliced_weights.record(folder / "sliced_weights")
    # This trace is that of KERNELSCOPE_TRACE, so its ranks are the launcher's.
    statistics(distribute_tensor(x, mesh, [Shard(0)]))
    dist.destroy_process_group()


if __name__ == "__main__":
    main(Path(sys.argv[1]))
