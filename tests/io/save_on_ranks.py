"""Four processes save distributed tensors in each of PyTorch's ways: save_on_ranks.py FOLDER.

NAME.npz holds the whole tensors that the folder NAME should give.
"""

import copy
import multiprocessing
import os
import sys
from pathlib import Path

import numpy as np
import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from torch.distributed._shard import sharded_tensor
from torch.distributed.checkpoint.filesystem import SerializationFormat
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard, distribute_tensor
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module

RANKS = 4


def expect(name, tensors):
    if dist.get_rank() == 0:
        np.savez(f"{name}.npz", **{key: tensor.numpy(force=True) for key, tensor in tensors.items()})


def save_each(name, content):
    Path(name).mkdir(exist_ok=True)
    torch.save(content, f"{name}/rank{dist.get_rank()}.pt")


def save_placements(line, grid):
    cuts = {
        "uneven_rows": (torch.randn(10, 3), line, [Shard(0)]),
        "columns": (torch.randn(3, 9).half(), line, [Shard(1)]),
        "fewer_rows_than_ranks": (torch.arange(6).reshape(2, 3), line, [Shard(0)]),
        "complex": (torch.randn(4, 2, dtype=torch.complex64), line, [Shard(0)]),
        "tiles": (torch.randn(5, 2, 7), grid, [Shard(2), Shard(0)]),
        "rows_twice": (torch.randn(7, 2), grid, [Shard(0), Shard(0)]),
    }
    wholes = {name: whole for name, (whole, _, _) in cuts.items()}
    state = {name: distribute_tensor(*cut) for name, cut in cuts.items()}
    wholes["transposed"], state["transposed"] = wholes["uneven_rows"].T, state["uneven_rows"].T
    expect("placements", wholes)
    save_each("placements", state)
    dcp.save(state, checkpoint_id="placements_checkpoint")


def save_replicas_and_terms(line, grid):
    whole = torch.randn(16, 64)
    expect("replicas", {"copied": whole, "half": whole})
    state = {
        "copied": distribute_tensor(whole, line, [Replicate()]),
        "half": distribute_tensor(whole, grid, [Replicate(), Shard(0)]),
    }
    save_each("replicas", state)
    if dist.get_rank() == RANKS - 1:
        state["half"].to_local()[4:] = 0
    save_each("wrong_replica", state)
    save_each("terms", {"sum": DTensor.from_local(whole, line, [Partial()])})

    rows = whole.chunk(RANKS)[dist.get_rank()].clone()
    shard = sharded_tensor.Shard.from_tensor_and_offsets(rows, [len(rows) * dist.get_rank(), 0], dist.get_rank())
    expect("sharded_tensor", {"w": whole})
    save_each("sharded_tensor", {"w": sharded_tensor.init_from_local_shards([shard], *whole.shape)})


def save_model(grid):
    plain = torch.nn.Sequential(torch.nn.Linear(32, 64), torch.nn.LayerNorm(64), torch.nn.Linear(64, 32))
    expect("model", plain.state_dict())
    model = parallelize_module(copy.deepcopy(plain), grid["tp"], {"0": ColwiseParallel(), "2": RowwiseParallel()})
    state = fully_shard(model, mesh=grid["dp"]).state_dict()
    save_each("model", state)
    dcp.save(state | {"epoch": 3, "note": "text"}, checkpoint_id="checkpoint")
    dcp.save(state, storage_writer=dcp.FileSystemWriter("file_each", single_file_per_rank=False, thread_count=2))
    as_safetensors = dcp.FileSystemWriter("safetensors", serialization_format=SerializationFormat.SAFETENSORS)
    dcp.save(state, storage_writer=as_safetensors)
    dcp.save(state, storage_writer=dcp.HuggingFaceStorageWriter("hugging_face", save_distributed=True))
    dcp.save(state, checkpoint_id="uncoordinated", use_collectives=False)
    if dist.get_rank() == RANKS - 1:
        state["2.weight"].to_local().zero_()
    dcp.save(state, checkpoint_id="wrong_checkpoint")


def save_all(rank):
    torch.manual_seed(0)
    dist.init_process_group("gloo", store=dist.FileStore("store", RANKS), rank=rank, world_size=RANKS)
    line, grid = init_device_mesh("cpu", (RANKS,)), init_device_mesh("cpu", (2, 2), mesh_dim_names=("dp", "tp"))
    save_placements(line, grid)
    save_replicas_and_terms(line, grid)
    save_model(grid)
    dist.barrier()
    dist.destroy_process_group()


if __name__ == "__main__":
    os.chdir(sys.argv[1])
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    with multiprocessing.get_context("fork").Pool(RANKS) as pool:
        list(pool.imap_unordered(save_all, range(RANKS)))
