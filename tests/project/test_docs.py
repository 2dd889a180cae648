"""Runs the examples of the manual, and checks its links and that its references are complete.

A page's blocks run in order in a folder that holds only a link to bench/:

- A block whose first line is a comment with a file's name is saved as that file.
- Any other `python` or `cpp` block is a program, and a `text` block after it is its output.
- In a `console` block, a line that starts with `$` is a command, and any lines after it are its output.
- An `sh` block installs, builds or measures. That takes minutes, so only its commands' names are checked here.

In an output, `...` stands for anything. A fence such as ```console needs=nvcc,gpu skips without those. `download` is a
model of 270 MB, which KERNELSCOPE_TEST_DOWNLOAD=1 allows.
"""

import contextlib
import importlib.util
import io
import os
import re
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
FRACTION = r"-?\d+\.\d+(?:e[-+]\d+)?"
# Processors round differently, which moves a measured error by a few percent.
FRACTION_TOLERANCE = 0.1
REASONS_TO_SKIP = {
    "download": not os.environ.get("KERNELSCOPE_TEST_DOWNLOAD")
    and "downloads a model: set KERNELSCOPE_TEST_DOWNLOAD=1",
    "llama": not os.environ.get("LLAMA_PREFIX") and "LLAMA_PREFIX does not name an installation of llama.cpp",
    "nvcc": not shutil.which("nvcc") and "no nvcc",
}


@dataclass
class Block:
    language: str
    needs: frozenset
    text: str
    output: str = ""

    @property
    def file_name(self):
        found = re.match(r"(?:#|//) (\w+\.\w+)\n", self.text)
        return found and found[1]


def blocks_of(page):
    blocks = []
    for language, needs, text in re.findall(r"^```(\S*)(?: needs=(\S+))?\n(.*?)^```$", page.read_text(), re.M | re.S):
        if language == "text" and blocks and blocks[-1].language in ("python", "cpp") and not blocks[-1].output:
            blocks[-1].output = text
        else:
            blocks.append(Block(language, frozenset(filter(None, needs.split(","))), text))
    return blocks


def examples():
    """For each set of needs on a page, all the blocks that it allows."""
    for page in PAGES:
        blocks = [block for block in blocks_of(page) if block.language != "sh"]
        for needs in sorted({block.needs for block in blocks if not block.file_name}, key=sorted):
            allowed = [block for block in blocks if block.needs <= needs]
            marks = [pytest.mark.gpu] if "gpu" in needs else []
            yield pytest.param(allowed, needs, marks=marks, id="-".join([page.stem, *sorted(needs)]))


def pattern_of(line):
    """Columns may have any width, since that follows from the digits."""
    pieces = [re.split(FRACTION, piece) for piece in " ".join(line.split()).split("...")]
    return ".*".join(f"({FRACTION})".join(map(re.escape, piece)) for piece in pieces)


def is_shown(shown, printed):
    lines = [line for line in shown.splitlines() if line.strip()]
    pattern = "".join(r"(?:.*\n)*?" if line.strip() == "..." else pattern_of(line) + "\n" for line in lines)
    found = re.fullmatch(
        pattern, "".join(" ".join(line.split()) + "\n" for line in printed.splitlines() if line.strip())
    )
    fractions = [float(text) for piece in shown.split("...") for text in re.findall(FRACTION, piece)]
    return bool(found) and list(map(float, found.groups())) == pytest.approx(fractions, rel=FRACTION_TOLERANCE, abs=0)


def run_shell(command, shown=""):
    """Keeps exported variables for the next command."""
    script = f"source ./variables\n{command}\nstatus=$?\nexport -p >variables\nexit $status"
    streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    done = subprocess.run(["bash", "-c", script], encoding="utf-8", errors="replace", **streams)
    shows_fault = bool(re.search(r"^FAULT|are wrong", shown, re.M))
    assert done.returncode == int(shows_fault), f"$ {command}\n{done.stdout}"
    assert not shown or is_shown(shown, done.stdout), f"$ {command}\n{done.stdout}"


def run_console(block, build):
    assert block.text.startswith("$ ")
    for command in re.split(r"^\$ ", block.text, flags=re.M)[1:]:
        run_shell(*command.split("\n", 1))


def run_cpp(block, build):
    Path("example.cpp").write_text(block.text)
    run_shell(f"c++ -std=c++17 example.cpp '-I{ROOT}/include' '-L{build}/lib' '-Wl,-rpath,{build}/lib' -lkernelscope")
    run_shell("./a.out", block.output)


def run_python(block, build):
    """In this process, since each start of PyTorch costs seconds."""
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        exec(block.text, {"__name__": "__main__"})
    assert is_shown(block.output, printed.getvalue()), printed.getvalue()


RUNNERS = {"console": run_console, "cpp": run_cpp, "python": run_python}


@pytest.fixture
def users_shell(build, tmp_path, monkeypatch):
    pytest.importorskip("kernelscope", reason="build with -DKERNELSCOPE_PYTHON=ON")
    programs = [build / "bin", Path(sys.executable).parent, os.environ["PATH"]]
    if llama := os.environ.get("LLAMA_PREFIX"):
        programs.append(Path(llama, "bin").resolve())
    monkeypatch.setenv("PATH", os.pathsep.join(map(str, programs)))
    monkeypatch.chdir(tmp_path)
    Path("bench").symlink_to(ROOT / "bench")
    Path("variables").touch()


@pytest.mark.parametrize(("blocks", "needs"), list(examples()))
def test_examples_run_as_shown(blocks, needs, build, users_shell, request):
    for need in sorted(needs - {"gpu"}):
        if REASONS_TO_SKIP[need]:
            pytest.skip(REASONS_TO_SKIP[need])
    if "gpu" in needs:
        request.getfixturevalue("gpu")
    for module in re.findall(r"^(?:import|from) (\w+)", "".join(block.text for block in blocks), re.M):
        if not importlib.util.find_spec(module):
            pytest.skip(f"no {module}")

    for block in blocks:
        if block.file_name:
            Path(block.file_name).write_text(block.text)
        else:
            assert block.language in RUNNERS, f"nothing runs this example:\n{block.text}"
            RUNNERS[block.language](block, build)


@pytest.mark.parametrize(
    ("printed", "expected"),
    [
        ("FAULT at 3\n  any\n  error   0.26 in x\n", True),
        ("FAULT at 4\n  error 0.25 in x\n", False),
        ("FAULT at 3\n  error 0.5 in x\n", False),
        ("FAULT at 3\n  error 0.25 in x\nmore\n", False),
        ("", False),
    ],
)
def test_an_outdated_output_is_noticed(printed, expected):
    assert is_shown("FAULT at 3\n...\n  error 0.25 in ...\n", printed) == expected


def test_commands_that_install_or_build_exist():
    usage = subprocess.run([ROOT / "run", "help"], capture_output=True, text=True, check=True).stdout
    scripts = [block.text for page in PAGES for block in blocks_of(page) if block.language == "sh"]
    lines = [line.split() for script in scripts for line in script.splitlines()]
    assert lines
    for program, argument, *_ in lines:
        assert program in ("./run", "pip", "cmake", "python")
        assert program != "./run" or f"\n  {argument} " in usage
        assert program != "python" or (ROOT / argument).exists()


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize(
    "page", [*PAGES, ROOT / "CONTRIBUTING.md", ROOT / "bench/README.md"], ids=lambda page: page.stem
)
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`]*`", "", page.read_text(), flags=re.S)
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors_of(target), f"{path}#{anchor}"


def found_in_sources(pattern, *folders):
    paths = [
        path for folder in folders for path in (ROOT / folder).rglob("*") if re.match(r"\.([ch].*|py)$", path.suffix)
    ]
    found = {name for path in paths for name in re.findall(pattern, path.read_text(errors="replace"))}
    assert found
    return found


def missing_from(page, names):
    text = (ROOT / "docs" / page).read_text()
    assert names
    return {name for name in names if not re.search(rf"(?<![\w-]){re.escape(name)}(?![\w-])", text)}


def test_pages_that_sources_name_exist():
    named = found_in_sources(r"\bdocs/[\w-]+\.\w+", "src", "include", "cli", "python", "bench", "tests")
    assert [name for name in named if not (ROOT / name).exists()] == []


def test_every_environment_variable_is_documented():
    assert not missing_from("environment.md", found_in_sources(r'"(KERNELSCOPE_[A-Z_]+)"', "src", "include", "cli"))


@pytest.mark.parametrize("command", ["record", "record x --onnx x", "replay", "diff", "show"])
def test_every_option_is_documented(command, kernelscope, users_shell):
    options = set(re.findall(r"^  (--[\w-]+)", kernelscope(*command.split(), "--help").stdout, re.M))
    assert not missing_from(f"{command.split()[0]}.md", options)


def test_every_header_is_documented():
    headers = ROOT / "include/kernelscope"
    public = {path.name for path in headers.glob("*.hpp") if "may change in any release" not in path.read_text()}
    assert not missing_from("host-headers.md", public)
    assert not missing_from("device-headers.md", re.findall(r'kernel/([\w.]+)"', (headers / "kernel.cuh").read_text()))


def test_every_python_function_is_documented():
    ks = pytest.importorskip("kernelscope", reason="build with -DKERNELSCOPE_PYTHON=ON")
    assert not missing_from("python.md", [name for name in ks.__all__ + ks.testing.__all__ if name.islower()])
