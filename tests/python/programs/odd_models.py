"""Models that run well, but raise when they are looked into."""

import os
import types

import torch


class Cache:
    def get_seq_length(self):
        raise NotImplementedError("no count")


class Cached(torch.nn.Module):
    config = types.SimpleNamespace(is_encoder_decoder=False)

    def forward(self, x, cache):
        return x + 1


class Unhashable(torch.nn.Module):
    __hash__ = None

    def forward(self, x):
        return x * 3


# As for a process that outlives `record`.
os.environ["KERNELSCOPE_RECORD_NOTES"] += "/gone"
print(torch.nn.ReLU()(Unhashable()(Cached()(torch.ones(2), Cache()))).tolist())
