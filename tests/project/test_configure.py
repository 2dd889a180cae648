"""What CMake makes of a machine that lacks a dependency, or has an nvcc that will not do."""

import io
import os
import subprocess
import tarfile
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]


@pytest.fixture(scope="module")
def configure(tmp_path_factory):
    """One build folder serves all, since finding the compiler is most of the time. Returns status and output."""
    folder = tmp_path_factory.mktemp("configure")

    def run(*options, **variables):
        forget = ["-UCMAKE_CUDA_COMPILER", "-UKERNELSCOPE_*"]
        defaults = ["-DKERNELSCOPE_GPU=none", "-DKERNELSCOPE_DOWNLOAD_FROM=OFF"]
        command = ["cmake", "-S", ROOT, "-B", folder, *forget, *defaults, *options]
        environment = {name: value for name, value in os.environ.items() if not name.startswith("CUDA")} | variables
        done = subprocess.run(command, capture_output=True, text=True, env=environment, timeout=300)
        return done.returncode, " ".join((done.stdout + done.stderr).split())

    return run


@pytest.fixture
def old_highway(tmp_path):
    (tmp_path / "hwy").mkdir()
    (tmp_path / "hwy/highway.h").write_text("#define HWY_MAJOR 0\n#define HWY_MINOR 16\n")
    return f"-DCMAKE_INCLUDE_PATH={tmp_path}"


def test_without_downloads_the_package_is_named(configure, old_highway):
    status, said = configure(old_highway)
    assert status != 0 and "apt-get install libhwy-dev" in said


def test_a_download_that_fails_or_has_another_hash_is_refused(configure, old_highway, tmp_path):
    mirror = f"-DKERNELSCOPE_DOWNLOAD_FROM=file://{tmp_path}"
    status, said = configure(old_highway, mirror)
    assert status != 0 and f"cannot download file://{tmp_path}/google/highway/" in said

    archive = Path(said.split("cannot download file://")[1].split(": ")[0])
    archive.parent.mkdir(parents=True)
    with tarfile.open(archive, "w:gz") as file:
        file.addfile(tarfile.TarInfo("highway/hwy/highway.h"), io.BytesIO())
    status, said = configure(old_highway, mirror)
    assert status != 0 and "its SHA-256 is" in said


@pytest.mark.parametrize(("release", "words"), [("11.5", "is CUDA 11.5; 12 or later"), ("12.4", "cannot build a test")])
def test_an_unsuitable_nvcc_gives_a_cpu_build_unless_cuda_was_asked_for(configure, tmp_path, release, words):
    nvcc = tmp_path / "nvcc"
    nvcc.write_text(
        f'#!/bin/sh\necho "Cuda compilation tools, release {release}, V{release}.1"\n[ "$1" = --version ]\n'
    )
    nvcc.chmod(0o755)
    machine = {"PATH": f"{tmp_path}:{os.environ['PATH']}", "CUDACXX": str(nvcc)}

    status, said = configure("-UCMAKE_INCLUDE_PATH", "-DKERNELSCOPE_GPU=auto", **machine)
    assert f"without GPU support: {nvcc} {words}" in said and "GPU backend: none" in said
    assert status == 0 or "KERNELSCOPE_DOWNLOAD_FROM is off" in said
    status, said = configure("-DKERNELSCOPE_GPU=cuda", **machine)
    assert status != 0 and f"KERNELSCOPE_GPU is cuda, but {nvcc} {words}" in said
