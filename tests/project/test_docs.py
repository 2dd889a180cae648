import importlib.util
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def examples(language):
    for page in PAGES:
        blocks = re.findall(rf"^```{language}\n(.*?)^```$", page.read_text(), re.M | re.S)
        yield from (pytest.param(code, id=f"{page.stem}-{number}") for number, code in enumerate(blocks, 1))


def succeed(command, **options):
    result = subprocess.run(command, capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stdout + result.stderr


@pytest.mark.parametrize("code", list(examples("cpp")))
def test_cpp_example_compiles(code):
    succeed(["g++", "-std=c++17", "-fsyntax-only", f"-I{ROOT}/include", "-xc++", "-"], input=code)


@pytest.mark.skipif(not shutil.which("nvcc"), reason="no nvcc")
@pytest.mark.parametrize("code", list(examples("cuda")))
def test_cuda_example_compiles(code, tmp_path):
    (tmp_path / "example.cu").write_text(code)
    succeed(["nvcc", "-std=c++17", "-arch=sm_90", f"-I{ROOT}/include", "-c", "example.cu"], cwd=tmp_path)


@pytest.mark.parametrize("code", list(examples("python")))
def test_python_example_runs(code, build, tmp_path):
    for module in set(re.findall(r"^(?:import|from) (\w+)", code, re.M)) - {"kernelscope"}:
        if not importlib.util.find_spec(module):
            pytest.skip(f"no {module}")
    if "kernelscope" in code and not (build / "python" / "kernelscope").is_dir():
        pytest.skip("the Python package is not built")
    succeed([sys.executable, "-c", code], cwd=tmp_path, env={**os.environ, "PYTHONPATH": str(build / "python")})


def test_links_lead_somewhere():
    prose = {page: re.sub(r"```.*?```|`[^`]*`", "", page.read_text(), flags=re.S) for page in PAGES}
    links = [(page, link) for page in PAGES for link in re.findall(r"\]\((?!https?:)([^)#]+)", prose[page])]
    assert links
    assert [(page.name, link) for page, link in links if not (page.parent / link).exists()] == []


def test_every_environment_variable_is_documented():
    sources = [path for folder in ("src", "include", "cli") for path in (ROOT / folder).rglob("*.[ch]*")]
    read = {name for path in sources for name in re.findall(r'"(KERNELSCOPE_[A-Z_]+)"', path.read_text())}
    assert read
    assert read - set(re.findall(r"KERNELSCOPE_[A-Z_]+", (ROOT / "docs" / "environment.md").read_text())) == set()
