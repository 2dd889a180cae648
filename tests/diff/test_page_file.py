"""Writing the page of --html costs neither an input, nor the earlier page, nor the verdict."""

import os
import resource
import signal
import subprocess

import numpy as np
import pytest

PAGE_START = "<!doctype html>"


@pytest.fixture
def sides(tmp_path, rng):
    """Two folders, of which the second has a fault."""
    values = rng.normal(size=(16, 32))
    for side, factor in (("reference", 1), ("run", 2)):
        (tmp_path / side).mkdir()
        np.save(tmp_path / side / "x.npy", values * factor)
    return tmp_path / "reference", tmp_path / "run"


@pytest.mark.parametrize("link", [None, os.symlink, os.link])
def test_a_file_inside_an_input_is_not_overwritten(kernelscope, sides, tmp_path, link):
    target = tensor = sides[1] / "x.npy"
    before = tensor.read_bytes()
    if link:
        link(tensor, target := tmp_path / "page.html")
    done = kernelscope("diff", *sides, "--html", target)
    assert tensor.read_bytes() == before
    # A hard link is only another name, which the page takes over.
    assert done.returncode == (1 if link is os.link else 2)


@pytest.mark.parametrize("on_signal", [signal.SIG_DFL, signal.SIG_IGN])
def test_a_failed_write_leaves_the_earlier_page_and_the_verdict(kernelscope, sides, tmp_path, on_signal):
    def leave_little_room():
        signal.signal(signal.SIGXFSZ, on_signal)
        resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096))

    page = tmp_path / "page.html"
    page.write_text("yesterday's")
    done = kernelscope("diff", *sides, "--html", page, preexec_fn=leave_little_room)
    assert (done.returncode, done.stdout[:5], page.read_text()) == (2, "FAULT", "yesterday's")
    assert "page.html: cannot write it" in done.stderr
    assert sorted(os.listdir(tmp_path)) == ["page.html", "reference", "run"]


def test_the_page_is_written_though_nobody_reads_the_verdict(build, sides, tmp_path):
    reader, writer = os.pipe()
    os.close(reader)
    subprocess.run([build / "bin" / "kernelscope", "diff", *sides, "--html", tmp_path / "page.html"], stdout=writer)
    os.close(writer)
    assert (tmp_path / "page.html").read_text().startswith(PAGE_START)


def test_an_earlier_page_is_replaced_behind_its_link_and_stays_private(kernelscope, sides, tmp_path):
    page, link = tmp_path / "page", tmp_path / "latest"
    page.write_text(PAGE_START)
    page.chmod(0o600)
    link.symlink_to(page)
    assert kernelscope("diff", *sides, "--html", link).returncode == 1
    assert link.is_symlink() and page.read_text().endswith("</html>\n") and page.stat().st_mode & 0o777 == 0o600


def test_the_page_may_go_to_standard_output(kernelscope, sides):
    assert kernelscope("diff", *sides, "--html", "/dev/stdout").stdout.startswith(PAGE_START)
