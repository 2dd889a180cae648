import runpy
from pathlib import Path

import pytest

ks = pytest.importorskip("kernelscope", reason="build with -DKERNELSCOPE_PYTHON=ON")


def test_distilgpt2_passes_when_clean_and_its_faults_are_named(tmp_path):
    """Downloads 350 MB from Hugging Face, once."""
    pytest.importorskip("transformers")
    check = runpy.run_path(str(Path(__file__).parents[2] / "bench" / "real_models.py"))["check"]
    assert check("distilgpt2", tmp_path, "cpu") == []
    names = list(ks.load(tmp_path / "reference"))
    assert [name for name in names if name.startswith("transformer")][:2] == ["transformer.wte", "transformer.wpe"]
    assert names[-3:] == ["transformer:last_hidden_state", "lm_head", "output:logits"]
