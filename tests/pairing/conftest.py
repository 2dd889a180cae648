import itertools
import json

import numpy as np
import pytest
from safetensors.numpy import save_file


class Report(dict):
    """The JSON of a diff."""

    @property
    def fault(self):
        fault = self["first_fault"]
        return fault and (fault["name"], fault["pattern"])

    @property
    def partners(self):
        return {tensor["name"]: tensor["reference_name"] for tensor in self["tensors"]}

    @property
    def notes(self):
        return " ".join(note["text"] for note in self["notes"])

    def tensor(self, name):
        return next(tensor for tensor in self["tensors"] if tensor["name"] == name)


@pytest.fixture
def normal():
    generator = np.random.default_rng(1)
    return lambda *shape: generator.standard_normal(shape, np.float32)


@pytest.fixture
def save(tmp_path):
    """Saves a dict of arrays as a file, and a list of them as a folder of ranks, where None leaves a rank out."""
    numbers = itertools.count()

    def save_one(tensors, path, ordered, details):
        arrays = {name: np.array(value, order="C") for name, value in tensors.items()}
        metadata = {"kernelscope.order": json.dumps(list(tensors))} if ordered else None
        if details:
            own = {name: each for name, each in details.items() if name in tensors}
            metadata |= {"kernelscope.format": "1", "kernelscope.tensors": json.dumps(own)}
        save_file(arrays, path, metadata)

    def save_side(side, ordered=True, details=None):
        path = tmp_path / f"side{next(numbers)}"
        if isinstance(side, dict):
            save_one(side, path, ordered, details)
        elif isinstance(side, list):
            for rank, tensors in enumerate(side):
                if tensors is not None:
                    (path / f"rank{rank}").mkdir(parents=True)
                    save_one(tensors, path / f"rank{rank}" / "000000.safetensors", ordered, details)
        else:
            return side
        return path

    return save_side


@pytest.fixture
def diff(kernelscope, save, tmp_path):
    def run_diff(reference, run, *options, rules=None):
        if rules is not None:
            (tmp_path / "map").write_text(rules)
            options = (*options, "--map", tmp_path / "map")
        result = kernelscope("diff", save(reference), save(run), "--json", *options)
        assert result.returncode in (0, 1), result.stderr
        return Report(json.loads(result.stdout))

    return run_diff


@pytest.fixture
def model(normal):
    """Makes the trace of a small real model. `spoil` maps names to functions that corrupt those tensors."""
    start = normal(12, 32)
    widths = {"q": (32, 32), "k": (32, 16), "v": (32, 16), "out": (64, 32)}
    weights = [{site: normal(*shape) / shape[0] ** 0.5 for site, shape in widths.items()} for _ in range(5)]

    def run(spoil=None):
        trace = {}

        def store(name, value):
            trace[name] = np.float32((spoil or {}).get(name, lambda same: same)(value))
            return trace[name]

        x = store("embedding", start)
        for layer, weight in enumerate(weights):
            parts = [store(f"layers.{layer}.{site}", x @ weight[site]) for site in "qkv"]
            x = store(f"layers.{layer}.out", 2 * np.sin(2 * np.hstack(parts)) @ weight["out"])
        return trace

    return run
