#!/usr/bin/env python3
"""Rewrites a benchmark folder as another engine would have dumped it, for score.py to score.

    scramble.py CASES OUT --variant renamed

The values and the faults stay the same, so any loss against the plain score is a loss in pairing.
"""

from __future__ import annotations

import argparse
import json
import os
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
from cases import CaseFolder, stored_as
from decoder import KV_HEADS, PRECISIONS, Trace, round_to
from faults import TILE, Array
from safetensors import safe_open

COLUMN_TILE = 128

RUN_NAMES = {
    "embedding": "inp",
    "attn_norm": "pre",
    "q_proj": "mm_a",
    "k_proj": "mm_b",
    "v_proj": "mm_c",
    "qkv_proj": "mm_abc",
    "q_rope": "turn_a",
    "k_rope": "turn_b",
    "attention": "ctx",
    "o_proj": "mm_d",
    "attn_residual": "sum_a",
    "mlp_norm": "mid",
    "gate_up_proj": "wide",
    "swiglu": "hid",
    "down_proj": "thin",
    "mlp_residual": "sum_b",
    "final_norm": "post",
    "logits": "result",
}

SPLIT = ("q_proj", "q_rope", "attention", "swiglu", "logits")
SPLIT_BY_KV_HEAD = ("k_proj", "k_rope", "v_proj")
PARTIAL_SUMS = ("o_proj", "down_proj")


@dataclass(frozen=True)
class Dump:
    """The traces of one case. The run has one for each rank."""

    reference: Trace
    ranks: list[Trace]
    first_fault: str | None
    storage: type


Scrambler = Callable[[Dump, np.random.Generator], Dump]


def site_of(name: str) -> str:
    return name.rpartition(".")[2]


def sibling(name: str, site: str) -> str:
    return f"{name.rpartition('.')[0]}.{site}"


def rename(dump: Dump, rng: np.random.Generator) -> Dump:
    """Gives the run names with no word in common with the reference's, and counts its layers from 1."""

    def new_name(name: str) -> str:
        site = RUN_NAMES.get(site_of(name), site_of(name))
        return f"{site}-{int(name.split('.')[1]) + 1}" if "." in name else site

    ranks = [{new_name(name): value for name, value in trace.items()} for trace in dump.ranks]
    return replace(dump, ranks=ranks, first_fault=dump.first_fault and new_name(dump.first_fault))


def add_extras(dump: Dump, rng: np.random.Generator) -> Dump:
    """Adds tensors that only one side has: a dropout's copy, and two unrelated ones with one shape and place."""
    reference: Trace = {}
    for name, value in dump.reference.items():
        reference[name] = value
        if site_of(name) == "o_proj":
            reference[sibling(name, "dropout")] = value
        elif site_of(name) == "gate_up_proj":
            gate = np.hsplit(value, 2)[0]
            reference[sibling(name, "act_fn")] = gate * (0.5 + 0.5 * np.tanh(gate / 2))
    run: Trace = {}
    for name, value in dump.ranks[0].items():
        run[name] = value
        if site_of(name) == "gate_up_proj":
            run[sibling(name, "scratch")] = rng.normal(0, 0.3, (len(value), value.shape[1] // 2))
    return replace(dump, reference=reference, ranks=[run])


def fuse(dump: Dump, rng: np.random.Generator) -> Dump:
    """The run has Q, K and V as one tensor, and the reference has gate and up as two."""
    parts = ("q_proj", "k_proj", "v_proj")

    def fused(trace: Trace) -> Trace:
        result: Trace = {}
        for name, value in trace.items():
            if site_of(name) == parts[0]:
                result[sibling(name, "qkv_proj")] = np.hstack([trace[sibling(name, part)] for part in parts])
            elif site_of(name) not in parts:
                result[name] = value
        return result

    reference: Trace = {}
    for name, value in dump.reference.items():
        if site_of(name) == "gate_up_proj":
            reference[sibling(name, "gate_proj")], reference[sibling(name, "up_proj")] = np.hsplit(value, 2)
        else:
            reference[name] = value
    fault = dump.first_fault
    if fault and site_of(fault) in parts:
        fault = sibling(fault, "qkv_proj")
    return replace(dump, reference=reference, ranks=[fused(trace) for trace in dump.ranks], first_fault=fault)


def pad(dump: Dump, rng: np.random.Generator, columns: bool = True) -> Dump:
    """Rounds the rows up to a tile, and the columns too. The padding holds NaN, zeros or stale values."""

    def padded(value: Array) -> Array:
        rows, width = value.shape
        shape = (-(-rows // TILE) * TILE, -(-width // COLUMN_TILE) * COLUMN_TILE if columns else width)
        result = rng.normal(0, 10, shape) * rng.choice([np.nan, 0, 1])
        result[:rows, :width] = value
        return np.asarray(result, np.float32)

    return replace(dump, ranks=[{name: padded(value) for name, value in trace.items()} for trace in dump.ranks])


def shard(dump: Dump, rng: np.random.Generator, ways: int) -> Dump:
    """Spreads the run as tensor parallelism does. The partial sums are made up, and each is rounded."""

    def spread(site: str, value: Array) -> list[Array]:
        if site in SPLIT:
            return list(np.hsplit(value, ways))
        if site in SPLIT_BY_KV_HEAD:
            return [head for head in np.hsplit(value, KV_HEADS) for _ in range(ways // KV_HEADS)]
        if site == "gate_up_proj":
            gate, up = (np.hsplit(half, ways) for half in np.hsplit(value, 2))
            return [np.hstack(halves) for halves in zip(gate, up, strict=True)]
        if site in PARTIAL_SUMS:
            shares = rng.normal(0, ways**-0.5, (ways, *value.shape))
            shares += (1 - shares.sum(axis=0)) / ways
            return [round_to(value * share, dump.storage) for share in shares]
        return [value] * ways

    parts = {name: spread(site_of(name), value) for name, value in dump.ranks[0].items()}
    return replace(dump, ranks=[{name: copies[rank] for name, copies in parts.items()} for rank in range(ways)])


VARIANTS: dict[str, tuple[Scrambler, ...]] = {
    "renamed": (add_extras, rename),
    "fused": (fuse,),
    "padded": (pad,),
    "sharded2": (partial(shard, ways=2),),
    "sharded8": (partial(shard, ways=8),),
    "everything": (partial(shard, ways=2), fuse, partial(pad, columns=False), rename),
}


def load_trace(path: Path) -> Trace:
    with safe_open(path, "numpy") as file:
        order = json.loads(file.metadata()["kernelscope.order"])
        return {name: file.get_tensor(name).astype(np.float32) for name in order}


def save_run(dump: Dump, path: Path) -> None:
    """Several ranks go in a folder, under the name that score.py expects of the file."""
    if len(dump.ranks) == 1:
        CaseFolder.save(stored_as(dump.ranks[0], dump.storage), path)
        return
    for rank, trace in enumerate(dump.ranks):
        (path / f"rank{rank}").mkdir(parents=True)
        CaseFolder.save(stored_as(trace, dump.storage), path / f"rank{rank}" / "000000.safetensors")


def scramble(cases: Path, out: Path, variant: str, seed: int) -> None:
    rng = np.random.default_rng(seed)
    answers = json.loads((cases / "answers.json").read_text())
    references: dict[int, Path] = {}
    for case, answer in answers.items():
        source = cases / case / "reference.safetensors"
        run = load_trace(cases / case / "run.safetensors")
        dump = Dump(load_trace(source), [run], answer["first_fault"], PRECISIONS[answer["precision"]].storage)
        for scrambler in VARIANTS[variant]:
            dump = scrambler(dump, rng)
        answer["first_fault"] = dump.first_fault

        (out / case).mkdir(parents=True)
        save_run(dump, out / case / "run.safetensors")
        path = out / case / "reference.safetensors"
        if (original := references.setdefault(source.stat().st_ino, path)) == path:
            CaseFolder.save(stored_as(dump.reference, np.float32), path)
        else:
            os.link(original, path)
    (out / "answers.json").write_text(json.dumps(answers, indent=1) + "\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("cases", type=Path, help="a folder that make_faults.py wrote")
    parser.add_argument("out", type=Path, help="a new or empty folder")
    parser.add_argument("--variant", choices=VARIANTS, required=True)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    if not (args.cases / "answers.json").is_file():
        parser.error(f"{args.cases} has no answers.json")
    if args.out.exists() and any(args.out.iterdir()):
        parser.error(f"{args.out} is not empty")
    with np.errstate(all="ignore"):
        scramble(args.cases, args.out, args.variant, args.seed)


if __name__ == "__main__":
    main()
