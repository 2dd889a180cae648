"""A file is cut or written again after it was opened, as when the run that dumps it starts anew."""

import io
import os
import subprocess

import numpy as np
import pytest
import safetensors.numpy

VALUES = np.random.default_rng(0).standard_normal((256, 1024), np.float32)


def overwrite_the_end(path):
    with path.open("r+b") as file:
        file.seek(-VALUES.nbytes // 2, os.SEEK_END)
        file.write(bytes(VALUES.nbytes // 2))
    # The clock of file times is coarse.
    os.utime(path, (0, 0))


CHANGES = {
    "emptied": lambda path: os.truncate(path, 0),
    "cut inside its last page": lambda path: os.truncate(path, path.stat().st_size - 8),
    "overwritten": overwrite_the_end,
}


def diff_around(build, folder, change):
    """The command opens the reference, and then waits for the run at a pipe. Meanwhile the reference is changed."""
    reference, pipe = folder / "reference.npy", folder / "pipe"
    np.save(reference, VALUES)
    np.save(run := io.BytesIO(), VALUES)
    os.mkfifo(pipe)
    command = [build / "bin" / "kernelscope", "diff", reference, pipe]
    process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)
    with pipe.open("wb") as writer:
        change(reference)
        writer.write(run.getvalue())
    output, errors = process.communicate(timeout=60)
    return process.returncode, output, errors


@pytest.mark.parametrize("change", CHANGES)
def test_diff_gives_no_verdict_on_a_file_that_changed(build, tmp_path, change):
    status, output, errors = diff_around(build, tmp_path, CHANGES[change])
    assert (status, output) == (2, "")
    assert "reference.npy: the file has changed" in errors


def test_a_file_that_is_deleted_can_still_be_read(build, tmp_path):
    assert diff_around(build, tmp_path, os.unlink)[0] == 0


@pytest.mark.parametrize("change", CHANGES)
def test_python_keeps_its_arrays_and_gets_an_error_for_more(tmp_path, change):
    ks = pytest.importorskip("kernelscope")
    path = tmp_path / "run.safetensors"
    safetensors.numpy.save_file({"x": VALUES}, path)
    tensors = ks.load(path)
    earlier = tensors["x"]
    CHANGES[change](path)
    np.testing.assert_array_equal(earlier, VALUES)
    with pytest.raises(ks.Error, match="run.safetensors: the file has changed"):
        tensors["x"]
