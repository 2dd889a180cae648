import json
import os
import subprocess

import pytest


@pytest.mark.parametrize("flags", [[], ["--cpu"]])
def test_the_bug_is_named_and_the_clean_run_passes(build, kernelscope, tmp_path, flags):
    def trace(name, *arguments):
        environment = os.environ | {"KERNELSCOPE_TRACE": str(tmp_path / name)}
        subprocess.run([build / "bin" / "example_engine", *arguments], env=environment, check=True, timeout=120)
        return tmp_path / name

    reference = trace("reference", "--cpu", "--precision", "f32")
    clean = kernelscope("diff", reference, trace("clean", *flags), "--json", "--strict")
    assert (clean.returncode, json.loads(clean.stdout)["compared"]) == (0, 3 * (3 + 4 * 8))
    faulty = kernelscope("diff", reference, trace("faulty", "--bug", *flags), "--json")
    fault = json.loads(faulty.stdout)["first_fault"]
    assert (faulty.returncode, fault["name"], fault["pattern"]) == (1, "layers.2.attention", "unwritten")
