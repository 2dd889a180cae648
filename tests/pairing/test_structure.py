"""Pairing by what feeds what, where names, values and order say nothing."""

import json

import numpy as np
import pytest
from safetensors.numpy import save_file

SHAPE = (24, 32)


@pytest.fixture
def pairs(kernelscope, tmp_path):
    def run(reference, engine, edges=True):
        paths = []
        for side, tensors in (("reference", reference), ("run", engine)):
            attributes = {name: about if edges else {} for name, (_, about) in tensors.items()}
            metadata = {
                "kernelscope.format": "1",
                "kernelscope.order": json.dumps(list(tensors)),
                "kernelscope.tensors": json.dumps(attributes),
            }
            paths.append(tmp_path / f"{side}.safetensors")
            save_file({name: values.astype(np.float32) for name, (values, _) in tensors.items()}, paths[-1], metadata)
        report = json.loads(kernelscope("diff", *paths, "--json").stdout)
        return {tensor["reference_name"]: tensor["name"] for tensor in report["tensors"]}, report

    return run


def node(values, *inputs, weight=None):
    about = {"op": "OP"} | ({"inputs": list(inputs)} if inputs else {})
    return values, about | ({"weights": [f"{weight}=F32"]} if weight else {})


def test_branches_that_run_in_another_order_pair_by_their_sources(pairs):
    rng = np.random.default_rng(0)
    one, two, *rest = rng.standard_normal((8, *SHAPE))
    reference = {
        "apple": node(one),
        "berry": node(two),
        "cherry": node(rest[0], "apple", weight="a"),
        "date": node(rest[1], "berry", weight="b"),
        "elder": node(rest[2], "cherry", "date", weight="c"),
    }
    engine = {
        "violin": node(one),
        "whistle": node(two),
        "xylophone": node(rest[3], "whistle", weight="b"),
        "yodel": node(rest[4], "violin", weight="a"),
        "zither": node(rest[5], "xylophone", "yodel", weight="c"),
    }
    found, report = pairs(reference, engine)
    assert (found["cherry"], found["date"], found["elder"]) == ("yodel", "xylophone", "zither")
    assert report["verdict"] == "fault"
    assert pairs(reference, engine, edges=False)[0]["cherry"] == "xylophone"


def test_a_table_does_not_pair_with_a_sum_that_it_dominates(pairs):
    rng = np.random.default_rng(1)
    signal, table, weight = rng.standard_normal(SHAPE), rng.standard_normal(SHAPE), rng.standard_normal((32, 32))
    signal[8:] *= 1e-6
    total = 0.5 * signal + table
    reference = {
        "apple": node(signal),
        "berry": node(table, weight="table"),
        "cherry": node(total @ weight, "apple", "berry", weight="w"),
    }
    engine = {
        "violin": node(signal),
        "whistle": node(total, "violin", weight="table"),
        "yodel": node(total @ weight, "whistle", weight="w"),
    }
    found, report = pairs(reference, engine)
    assert found == {"apple": "violin", "cherry": "yodel"}
    assert report["verdict"] == "ok"
