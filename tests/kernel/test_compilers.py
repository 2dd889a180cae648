"""What the compilers make of the kernel headers: the PTX, the refusals, static_print and KS_CHECK's linking."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

HERE = Path(__file__).resolve().parent
INCLUDE = HERE.parents[1] / "include"
NVCC = ["nvcc", "-std=c++17", "-arch=sm_90", "-ptx", "-x", "cu"]


def run(command, **options):
    if shutil.which(command[0]) is None:
        pytest.skip(f"{command[0]} is not installed")
    environment = {**os.environ, "LC_ALL": "C", **options.pop("env", {})}
    return subprocess.run(
        command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, env=environment, timeout=600, **options
    )


@pytest.fixture(scope="module")
def kernels(tmp_path_factory):
    """The instructions of each kernel, by its name."""
    ptx = tmp_path_factory.mktemp("codegen") / "codegen.ptx"
    as_pytorch = [f"-D__CUDA_NO_{what}__" for what in ("HALF_OPERATORS", "HALF_CONVERSIONS", "BFLOAT16_CONVERSIONS")]
    result = run([*NVCC, *as_pytorch, "-Werror=all-warnings", f"-I{INCLUDE}", HERE / "codegen.cu", "-o", ptx])
    assert result.returncode == 0, result.stdout
    bodies = re.findall(r"\.entry (\w+)(.*?)^}", ptx.read_text(), re.S | re.M)
    return {name: re.findall(r"^\s*(?:@!?%p\d+ )?([a-z][\w.]*)", body, re.M) for name, body in bodies}


def starting(prefix, instructions):
    return [each for each in instructions if each.startswith(prefix)]


def access_bytes(instruction):
    count, bits = re.search(r"(?:\.v(\d))?\.[a-z](\d+)$", instruction).groups()
    return int(count or 1) * int(bits) // 8


VECTOR_TYPES = ["f64", "f32", "f16", "bf16", "own_bf16", "i8"]


@pytest.mark.parametrize(
    "name", [f"vector_{job}_{element}" for job in ("copy", "maths") for element in VECTOR_TYPES] + ["vector_cast"]
)
def test_vector_accesses_are_16_bytes_wide(kernels, name):
    for direction in ("ld.global", "st.global"):
        assert {access_bytes(each) for each in starting(direction, kernels[name])} == {16}
    assert bool(starting("ld.global.nc", kernels[name])) == ("maths" in name)


@pytest.mark.parametrize("integer", ["u32", "i32", "u64", "i64"])
def test_the_divider_has_no_division(kernels, integer):
    assert starting("div.", kernels[f"built_in_{integer}"])
    assert not starting(("div.", "rem.", "rcp."), kernels[f"divider_{integer}"])


def test_no_helper_makes_a_call_or_uses_local_memory(kernels):
    assert len(kernels) == 23
    assert not {name for name, body in kernels.items() if starting(("call", "ld.local", "st.local"), body)}


def test_shuffles_take_one_instruction_a_step(kernels):
    assert len(starting("shfl", kernels["shuffle_half"])) == 1
    assert len(starting("shfl", kernels["reduce_max"])) == len(starting("max.NaN", kernels["reduce_max"])) == 5


def test_misuse_is_refused_with_its_reason(tmp_path):
    source = HERE / "kernel_misuse.cu"
    result = run([*NVCC, f"-I{INCLUDE}", source, "-o", tmp_path / "misuse.ptx"])
    errors = [each for each in re.split(r"^(?=\S.*\(\d+\): )", result.stdout, flags=re.M) if "): error" in each]
    lines = enumerate(source.read_text().splitlines(), 1)
    cases = [(number, line.split("// refused: ")[1]) for number, line in lines if "// refused: " in line]
    assert len(cases) > 20
    for number, words in cases:
        here = [each for each in errors if f"{source}({number})" in each or f"line {number} of {source}" in each]
        assert any(words in each for each in here), f"line {number}: {here}"


STATIC_PRINT = """
#include <kernelscope/kernel/static_print.hpp>
template <int Rows> struct tile_of {
  static_assert(kernelscope::static_print<Rows * 3, Rows + 1>());
};
KS_HOST_DEVICE int use() {
  kernelscope::static_print<tile_of<41>, const float&>();
  return sizeof(tile_of<41>);
}
"""


@pytest.mark.parametrize("compiler", ["nvcc", "g++", "clang++"])
def test_static_print_shows_types_and_constants(compiler, tmp_path):
    source = tmp_path / "static_print.cpp"
    source.write_text(STATIC_PRINT)
    command = [compiler, "-std=c++17", "-c", "-o", tmp_path / "out.o", *["-x", "cu"] * (compiler == "nvcc")]
    # An installed package's headers are system headers, whose warnings compilers tend to hide.
    result = run([*command, "-isystem", INCLUDE, source])
    assert result.returncode == 0, result.stdout
    warnings = "\n".join(line for line in result.stdout.splitlines() if "printed on request" in line)
    assert re.search(r"123\b.*\b42", warnings), result.stdout
    assert re.search(r"tile_of<41>, const float ?&", warnings), result.stdout


def test_check_knows_the_vendors_statuses(tmp_path):
    nvcc = shutil.which("nvcc")
    toolkit = Path(os.environ.get("CUDA_HOME") or Path(nvcc or "/").resolve().parent.parent)
    libraries, stub = toolkit / "lib64", toolkit / "lib64" / "stubs" / "libcuda.so"
    if not stub.exists() or not (libraries / "libcublas.so").exists():
        pytest.skip("the CUDA toolkit with cuBLAS is not installed")
    has_nccl = run(["g++", f"-I{toolkit}/include", "-E", "-x", "c++", "-"], input="#include <nccl.h>").returncode == 0
    program = tmp_path / "vendor_statuses"
    flags = ["-std=c++17", "-rdynamic", f"-I{INCLUDE}", f"-I{toolkit}/include", f"-L{libraries}"]
    linked = ["-lcudart", "-lcublas", *["-lnccl"] * has_nccl]
    result = run(["g++", HERE / "vendor_statuses.cpp", "-o", program, *flags, *linked, stub])
    assert result.returncode == 0, result.stdout
    (tmp_path / "libcuda.so.1").symlink_to(stub)
    output = run([str(program)], env={"LD_LIBRARY_PATH": f"{tmp_path}:{libraries}"}).stdout
    assert re.search(r"^cudaSetDevice\(-1\): cudaError\w+ \(\d+, .*\)\n  at .*vendor_statuses.cpp:\d+\n", output, re.M)
    assert re.search(r"^  #\d .*exported_caller\(\)", output, re.M)
    # The stub of the driver gives this status to every call, also to the one that would name it.
    assert re.search(r"^cuInit\(99\): (CUDA_ERROR_STUB_LIBRARY|unknown status) \(34", output, re.M)
    assert "cublasSetStream(nullptr, nullptr): CUBLAS_STATUS_NOT_INITIALIZED (1, " in output
    assert ("ncclGetVersion(nullptr): ncclInvalidArgument (4, invalid argument" in output) == has_nccl
