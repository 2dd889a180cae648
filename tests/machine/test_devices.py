import importlib.util
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
NO_DEVICES = {**os.environ, "CUDA_VISIBLE_DEVICES": "", "HIP_VISIBLE_DEVICES": "-1"}


def describe(kernelscope, **options):
    result = kernelscope("devices", "--json", **options)
    assert (result.returncode, result.stderr) == (0, "")
    return json.loads(result.stdout)


def test_no_device_is_an_empty_list_with_the_reason(kernelscope):
    environment = {**NO_DEVICES, "KERNELSCOPE_SIMD": "portable", "KERNELSCOPE_THREADS": "3"}
    machine = describe(kernelscope, env=environment)
    assert machine["devices"] == []
    assert "GPU" in machine["reason"]
    assert machine["topology"] == {"peer_access": [], "nvlink": [], "same_numa_node": []}
    assert (machine["cpu_path"], machine["cpu_threads"]) == ("portable", 3)

    text = kernelscope("devices", env=environment)
    assert text.returncode == 0
    assert machine["reason"] in text.stdout
    assert "CPU: portable path, 3 threads" in text.stdout


def test_nvml_declarations_match_the_real_header():
    headers = [Path(os.environ.get("CUDA_HOME", "/usr/local/cuda")) / "include/nvml.h"]
    headers += [header for folder in sys.path for header in Path(folder).glob("nvidia/*/include/nvml.h")]
    headers = [header for header in headers if header.exists()]
    if not headers:
        pytest.skip("no nvml.h: pip install nvidia-nvml-dev")
    assert "#define NVML_API_VERSION" in headers[0].read_text()
    source = Path(__file__).with_name("nvml_declarations.cpp")
    subprocess.run(
        ["c++", "-std=c++17", "-fsyntax-only", "-include", headers[0], "-I", ROOT / "src", source], check=True
    )


def needs(present, what):
    if not present:
        (pytest.fail if "KERNELSCOPE_TEST_GPU" in os.environ else pytest.skip)(f"needs {what}")


@pytest.fixture(scope="module")
def machine(kernelscope):
    found = describe(kernelscope)
    needs(found["devices"] and found["devices"][0]["architecture"].startswith("sm_"), "an NVIDIA GPU")
    return found


@pytest.mark.gpu
def test_facts_agree_with_nvidia_smi(machine):
    fields = "name,pci.bus_id,compute_cap,clocks.max.sm,driver_version,memory.total"
    for device in machine["devices"]:
        command = ["nvidia-smi", f"--id={device['uuid']}", f"--query-gpu={fields}", "--format=csv,noheader,nounits"]
        name, bus, capability, megahertz, driver, mebibytes = (
            subprocess.check_output(command, text=True).strip().split(", ")
        )
        assert (device["name"], device["pci_bus_id"]) == (name, bus)
        assert device["architecture"] == "sm_" + capability.replace(".", "")
        # The runtime gives the boost clock, which some cards may exceed.
        assert 0.7 * int(megahertz) <= device["clock_hz"] / 1e6 <= int(megahertz)
        assert machine["versions"]["driver"] == driver
        # nvidia-smi includes what the driver reserves.
        assert 0.93 * int(mebibytes) <= device["total_bytes"] / 2**20 <= int(mebibytes)
    assert f"CUDA Version: {machine['versions']['driver_api']}" in subprocess.check_output(["nvidia-smi"], text=True)


TORCH_FACTS = """
import json, torch
p = torch.cuda.get_device_properties(0)
least, _ = torch.cuda.Stream.priority_range()
print(json.dumps({
    "name": p.name, "uuid": f"GPU-{p.uuid}", "architecture": f"sm_{p.major}{p.minor}",
    "multiprocessors": p.multi_processor_count, "warp_size": p.warp_size, "l2_bytes": p.L2_cache_size,
    "shared_memory_per_block": p.shared_memory_per_block_optin, "unified_memory": bool(p.is_integrated),
    "total_bytes": p.total_memory, "clock_hz": p.clock_rate * 1e3, "least_priority": least,
    "peak_bandwidth": p.memory_clock_rate * 1e3 * p.memory_bus_width / 4,
}))
"""


@pytest.mark.gpu
def test_facts_agree_with_pytorch_for_a_device_chosen_by_uuid(kernelscope, machine):
    needs(importlib.util.find_spec("torch"), "PyTorch")
    uuid = machine["devices"][-1]["uuid"]
    environment = {**os.environ, "CUDA_VISIBLE_DEVICES": uuid}
    (device,) = describe(kernelscope, env=environment)["devices"]
    expected = json.loads(subprocess.check_output([sys.executable, "-c", TORCH_FACTS], env=environment))
    assert {key: device[key] for key in expected} == expected
    assert (device["index"], device["uuid"]) == (0, uuid)
