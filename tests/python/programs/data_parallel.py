"""Two steps on each rank under torchrun. Each rank leaves its last output in the given folder."""

import json
import sys
from pathlib import Path

import torch

torch.distributed.init_process_group("gloo")
rank = torch.distributed.get_rank()
torch.manual_seed(rank)
model = torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.Tanh())
for _ in range(2):
    output = model(torch.randn(3, 4))
    torch.distributed.all_reduce(output.detach().sum())
Path(sys.argv[1], f"{rank}.json").write_text(json.dumps(output.tolist()))
torch.distributed.destroy_process_group()
