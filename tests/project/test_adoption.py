"""Uses the build as other projects would, from outside the checkout."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
PROGRAM = """
#include <cstdio>
#include <kernelscope/kernelscope.hpp>
int main() {
  const float values[] = {1, 2, 6};
  std::printf("%g\\n", kernelscope::summarize(kernelscope::view(values, {3})).mean);
}
"""
KERNEL = """
#include <kernelscope/kernel.cuh>
__global__ void count(int* out, int n) { for (auto i : kernelscope::grid_range(n)) out[i] = i; }
"""
HEADER_ONLY = """
#include <cstdio>
#include <kernelscope/kernel/divider.hpp>
int main() { std::printf("%u\\n", 21U / kernelscope::divider<unsigned>(7)); }
"""


def output(*command, **options):
    result = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def consume(folder, lines, source, target, *options):
    (folder / "main.cpp").write_text(source)
    (folder / "CMakeLists.txt").write_text(
        f"cmake_minimum_required(VERSION 3.22)\nproject(consumer CXX)\n{lines}\n"
        f"add_executable(consumer main.cpp)\ntarget_link_libraries(consumer PRIVATE {target})\n"
    )
    output("cmake", "-S", folder, "-B", folder / "build", *options)
    output("cmake", "--build", folder / "build", "--target", "consumer", "--parallel", os.cpu_count())
    return output(folder / "build" / "consumer")


@pytest.fixture(scope="module")
def unpacked(build, tmp_path_factory):
    """The CPack archive: what `cmake --install` writes, moved to another place."""
    folder = tmp_path_factory.mktemp("archive")
    output("cpack", "--config", build / "CPackConfig.cmake", "-B", folder)
    (archive,) = folder.glob("*.tar.gz")
    output("tar", "xf", archive, "-C", folder)
    return folder / archive.name.removesuffix(".tar.gz")


def test_the_archived_program_needs_no_cuda(unpacked):
    program = unpacked / "bin" / "kernelscope"
    version = re.search(r"project\(kernelscope VERSION (\S+)", (ROOT / "CMakeLists.txt").read_text())[1]
    assert output(program, "--version", env={}) == f"kernelscope {version}\n"
    for binary in (program, *unpacked.glob("lib*/libkernelscope.so")):
        assert not re.search(r"cuda|nvidia|hwy|fmt|kernelscope", output("ldd", binary))


def test_the_library_exports_only_its_namespace(unpacked):
    (library,) = unpacked.glob("lib*/libkernelscope.so")
    symbols = output("nm", "--dynamic", "--defined-only", library).splitlines()
    assert symbols
    assert [line for line in symbols if "11kernelscope" not in line] == []


def test_find_package_leaves_cuda_off(unpacked, tmp_path):
    lines = "find_package(kernelscope 0.1 REQUIRED)"
    assert consume(tmp_path, lines, PROGRAM, "kernelscope::kernelscope", f"-DCMAKE_PREFIX_PATH={unpacked}") == "3\n"
    assert "CUDA" not in (tmp_path / "build" / "CMakeCache.txt").read_text()


@pytest.mark.skipif(not shutil.which("nvcc"), reason="no nvcc")
def test_pkg_config_suits_a_bare_nvcc_line(unpacked, tmp_path):
    (library,) = unpacked.glob("lib*")
    environment = {**os.environ, "PKG_CONFIG_PATH": str(library / "pkgconfig"), "LD_LIBRARY_PATH": str(library)}
    (tmp_path / "main.cu").write_text(KERNEL + PROGRAM)
    output("sh", "-c", "nvcc main.cu $(pkg-config --cflags --libs kernelscope)", cwd=tmp_path, env=environment)
    assert output(tmp_path / "a.out", env=environment) == "3\n"


# Building the whole library again takes minutes, so by default these two use the header-only target.
WHOLE = "KERNELSCOPE_TEST_SLOW" in os.environ
FROM_SOURCE = (PROGRAM, "kernelscope::kernelscope") if WHOLE else (HEADER_ONLY, "kernelscope::kernel")


def test_add_subdirectory(tmp_path):
    assert consume(tmp_path, f"add_subdirectory({ROOT} kernelscope)", *FROM_SOURCE, "-DKERNELSCOPE_GPU=none") == "3\n"


@pytest.mark.skipif(not (ROOT / ".git").exists(), reason="not a git checkout")
def test_fetch_content(tmp_path):
    commit = output("git", "-C", ROOT, "rev-parse", "HEAD").strip()
    lines = (
        f"include(FetchContent)\nFetchContent_Declare(kernelscope GIT_REPOSITORY file://{ROOT} GIT_TAG {commit})\n"
        "FetchContent_MakeAvailable(kernelscope)"
    )
    assert consume(tmp_path, lines, *FROM_SOURCE) == "3\n"


@pytest.mark.parametrize("compiler", ["g++", "clang++"])
def test_each_host_header_compiles_alone(compiler):
    headers = sorted((ROOT / "include" / "kernelscope").glob("*.hpp"))
    # Both compilers share one standard library, so g++ finds any missing include for both.
    for header in headers if compiler == "g++" else [ROOT / "include/kernelscope/kernelscope.hpp"]:
        flags = ["-std=c++17", "-Wall", "-Wextra", "-Werror", "-fsyntax-only", f"-I{ROOT}/include"]
        output(compiler, *flags, "-xc++", "-", input=f"#include <kernelscope/{header.name}>\n")
    gathered = set(re.findall(r"kernelscope/(\w+\.hpp)", (ROOT / "include/kernelscope/kernelscope.hpp").read_text()))
    assert {header.name for header in headers} - gathered == {"kernelscope.hpp"}
