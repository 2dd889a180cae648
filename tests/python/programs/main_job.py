"""Records, replays and diffs a small model with the `kernelscope` that is installed beside this interpreter.

It writes into the working folder. With an argument, it is the engine that is being recorded.
"""

import json
import subprocess
import sys
from pathlib import Path


def reference():
    import torch

    torch.manual_seed(0)
    layers = [torch.nn.Linear(64, 128), torch.nn.SiLU(), torch.nn.Linear(128, 64), torch.nn.LayerNorm(64)]
    return torch.nn.Sequential(*layers)


def engine():
    """Runs in bf16 with the wrong activation."""
    import torch

    model = reference().bfloat16()
    model[1] = torch.nn.GELU()
    with torch.no_grad():
        model(example().bfloat16())
    assert "ggml_preload.so" in Path("/proc/self/maps").read_text()


def example():
    import torch

    return torch.randn(32, 64, generator=torch.Generator().manual_seed(1))


def command(status, *arguments):
    done = subprocess.run([Path(sys.executable).with_name("kernelscope"), *arguments], stdout=subprocess.PIPE)
    assert done.returncode == status, (arguments, done.returncode, done.stdout)
    return done.stdout


def main():
    import kernelscope as ks

    assert Path(ks.__file__).is_relative_to(sys.prefix), ks.__file__
    command(0, "record", "run", "--", sys.executable, __file__, "engine")
    model = reference()
    with ks.trace("reference", model):
        model(example())
    for arguments in ("diff", "reference"), ("replay", f"{__file__}:reference"):
        fault = json.loads(command(1, *arguments, "run", "--json"))["first_fault"]
        assert fault["name"] == "1", fault
        print(f"{arguments[0]} names the wrong activation")


if __name__ == "__main__":
    engine() if sys.argv[1:] else main()
