"""Small models for the tests of replay, and faults to plant in them."""

import copy

import torch
from torch import nn

WIDTH, HEADS, WORDS, TOKENS = 64, 2, 96, 24


class Attention(nn.Module):
    def __init__(self):
        super().__init__()
        self.q, self.k, self.v, self.o = (nn.Linear(WIDTH, WIDTH) for _ in range(4))
        self.scale, self.fused = 4 * (WIDTH // HEADS) ** -0.5, True

    def forward(self, x):
        q, k, v = (each(x).unflatten(-1, (HEADS, -1)).transpose(1, 2) for each in (self.q, self.k, self.v))
        if self.fused:
            mixed = nn.functional.scaled_dot_product_attention(q, k, v, is_causal=True, scale=self.scale)
        else:
            later = torch.ones(x.shape[1], x.shape[1], dtype=torch.bool, device=x.device).triu(1)
            mixed = (q @ k.mT * self.scale).masked_fill(later, -torch.inf).softmax(-1) @ v
        return self.o(mixed.transpose(1, 2).flatten(2))


class Mlp(nn.Module):
    def __init__(self):
        super().__init__()
        self.up, self.act, self.down = nn.Linear(WIDTH, 2 * WIDTH), nn.SiLU(), nn.Linear(2 * WIDTH, WIDTH)

    def forward(self, x):
        return self.down(self.act(self.up(x)))


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm1, self.attention, self.norm2, self.mlp = (
            nn.RMSNorm(WIDTH, 1e-6),
            Attention(),
            nn.RMSNorm(WIDTH, 1e-6),
            Mlp(),
        )
        self.residual = 1.0

    def forward(self, x):
        x = self.residual * x + self.attention(self.norm1(x))
        return x + self.mlp(self.norm2(x))


class Decoder(nn.Module):
    def __init__(self, layers=3):
        super().__init__()
        self.embed, self.head = nn.Embedding(WORDS, WIDTH), nn.Linear(WIDTH, WORDS)
        self.layers = nn.ModuleList(Block() for _ in range(layers))

    def forward(self, input_ids):
        x = self.embed(input_ids)
        for layer in self.layers:
            x = layer(x)
        return self.head(x)


class Router(nn.Module):
    """Its scores lie so close together that rounding changes some of its choices."""

    def __init__(self, largest=True):
        super().__init__()
        self.weight, self.largest = nn.Parameter(torch.randn(WIDTH) / 8 + torch.randn(8, WIDTH) / 80), largest

    def forward(self, x):
        return nn.functional.linear(x, self.weight).topk(2, largest=self.largest).indices


class Experts(nn.Module):
    def __init__(self, shows_choices):
        super().__init__()
        self.weight, router = nn.Parameter(torch.randn(8, WIDTH, WIDTH) / 8), Router()
        self.router, self.scores = (router, None) if shows_choices else (None, router.weight)

    def forward(self, x):
        chosen = self.router(x) if self.router else nn.functional.linear(x, self.scores).topk(2).indices
        result = torch.zeros_like(x)
        for expert, weight in enumerate(self.weight):
            rows = (chosen == expert).any(-1).nonzero()[:, 0]
            result.index_add_(0, rows, x[rows] @ weight)
        return result


def tokens(seed=0):
    return torch.randint(WORDS, (1, TOKENS), generator=torch.Generator().manual_seed(seed))


def narrowed(model, dtype=torch.bfloat16):
    return copy.deepcopy(model).to(dtype)


def rewrite(module, change):
    """Inside `forward`, so that every hook sees the result."""
    forward = module.forward
    module.forward = lambda x: change(forward(x))


def scale(module, factor):
    rewrite(module, lambda y: (y.float() * factor).to(y.dtype))


def in_fp8(rows):
    step = rows.float().abs().amax(-1, keepdim=True) / 448
    return ((rows / step).to(torch.float8_e4m3fn).float() * step).to(rows.dtype)


def in_int8(rows):
    step = rows.float().abs().amax(-1, keepdim=True) / 127
    return ((rows / step).round() * step).to(rows.dtype)


def quantise(run, rounded, inputs):
    """The linear layers of the blocks. They round as they go, so nothing that they hold shows it."""
    for module in run.layers.modules():
        if isinstance(module, nn.Linear):
            weight = rounded(module.weight.data)
            module.forward = lambda x, weight=weight, bias=module.bias: nn.functional.linear(
                rounded(x) if inputs else x, weight, bias
            )
    return run


def names(report):
    return [fault.name for fault in report.faults]
