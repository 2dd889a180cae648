"""However the values are read, and by however many threads, the report is the same."""

import json
import os

import numpy as np
import pytest


def test_no_report_depends_on_the_number_of_threads(kernelscope, save, rng):
    """The run is long enough for its pages to be let go before the faults are explained."""
    shapes = {"small": (4, 64), "medium": (96, 1000), "large": (2100, 1024)}
    values = {site: rng.standard_normal(shape, np.float32) for site, shape in shapes.items()}
    reference = {f"{layer}.{site}": x + np.float32(layer / 16) for layer in range(8) for site, x in values.items()}
    run = {name: x.astype(np.float16) for name, x in reference.items()}
    run["1.large"][-7:] = 0
    run["4.medium"] *= 2
    run["6.medium"] *= 2
    paths = save(reference), save(run)
    one, *others = (
        kernelscope("diff", *paths, "--json", env=os.environ | {"KERNELSCOPE_THREADS": threads}).stdout
        for threads in ("1", "3", "16")
    )
    assert others == [one, one]
    faults = json.loads(one)["faults"]
    assert [(fault["name"], fault["pattern"]) for fault in faults] == [("1.large", "unwritten"), ("4.medium", "scaled")]
    assert faults[1]["evidence"]["again_at"] == [list(run).index("6.medium")]


@pytest.mark.parametrize("width", [17, 64, 1029])
def test_rows_read_in_place_measure_as_decoded_ones(kernelscope, tmp_path, rng, width):
    """A Fortran array's rows must be gathered first."""
    reference = {name: rng.standard_normal((70, width), np.float32) for name in ("a", "b", "c", "d", "e")}
    reference["b"][reference["b"] < 0] = 0
    reference["c"][5::3, width // 2 :] = -np.inf
    reference["d"][9, -1] = np.nan
    run = {name: x.astype(np.float16) for name, x in reference.items()}
    run["e"][-1, -8:] = 0
    reports = []
    for order in "CF":
        for side, tensors in (("reference", reference), ("run", run)):
            np.savez(tmp_path / side, **{name: np.array(x, order=order) for name, x in tensors.items()})
        reports.append(kernelscope("diff", tmp_path / "reference.npz", tmp_path / "run.npz", "--json").stdout)
    assert reports[0] == reports[1]
    assert [tensor["status"] for tensor in json.loads(reports[0])["tensors"]] == ["ok", "ok", "ok", "ok", "fault"]
