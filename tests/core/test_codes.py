import os
import subprocess
import sys
from pathlib import Path

import pytest


def check_against(build, tables):
    result = subprocess.run(
        [build / "bin" / "core_test", "--gtest_filter=code_tables.*"],
        env={**os.environ, "KERNELSCOPE_TEST_CODES": str(tables)},
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stdout
    assert "PASSED  ] 2 tests" in result.stdout


@pytest.mark.filterwarnings("ignore")
def test_codec_matches_ml_dtypes(build, tmp_path):
    tables = tmp_path / "codes.safetensors"
    subprocess.run([sys.executable, Path(__file__).with_name("make_codes.py"), tables], check=True)
    check_against(build, tables)


def test_codec_matches_the_conformance_tables(build, shared):
    check_against(build, shared / "formats" / "codes.safetensors")
