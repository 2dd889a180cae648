"""An MLP that its own code splits over the ranks: a clean run, and one in which rank 1 takes the wrong slice."""

import kernelscope as ks
import torch
import torch.distributed as dist
from torch import nn


class MLP(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.norm, self.up, self.act = nn.LayerNorm(64), nn.Linear(64, width, bias=False), nn.GELU()
        self.down = nn.Linear(width, 64, bias=False)

    def forward(self, x):
        y = self.down(self.act(self.up(self.norm(x))))
        if dist.is_initialized():
            dist.all_reduce(y)
        return x + y


def whole():
    torch.manual_seed(0)
    return nn.Sequential(MLP(256), MLP(256)).requires_grad_(False), torch.randn(24, 64)


def shard(model, rank, ranks, faulty):
    parts = nn.Sequential(MLP(256 // ranks), MLP(256 // ranks)).requires_grad_(False)
    for index, (part, layer) in enumerate(zip(parts, model, strict=True)):
        part.up.weight.copy_(layer.up.weight.chunk(ranks, 0)[0 if faulty and index == 1 else rank])
        part.down.weight.copy_(layer.down.weight.chunk(ranks, 1)[rank])
    return parts.bfloat16()


def record(folder):
    model, x = whole()
    for name in ("clean", "faulty"):
        parts = shard(model, dist.get_rank(), dist.get_world_size(), name == "faulty")
        with ks.trace(folder / name, parts):
            parts(x.bfloat16())
