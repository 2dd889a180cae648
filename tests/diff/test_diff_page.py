"""The forms of a report. The page is opened in headless Chromium, with a probe appended that acts as a reader would."""

import html
import json
import re
import shutil
import subprocess

import numpy as np
import pytest
from safetensors.numpy import save_file

PROBE = """
const found = {title: document.querySelector('h1').textContent, injected: document.querySelectorAll('img, u').length};
const rows = () => [...document.querySelectorAll('#rows .row')].map(row => row.children[1].textContent);
found.rows = rows().length;
const search = document.getElementById('search');
search.value = 'layers.4321.';
search.dispatchEvent(new Event('input'));
found.matches = rows();
const map = document.querySelectorAll('figure canvas')[2], box = map.getBoundingClientRect();
const pixels = map.getContext('2d').getImageData(0, 0, map.width, map.height).data;
found.lit = [...Array(map.width * map.height).keys()].filter(cell => pixels[4 * cell + 3] > 128);
map.dispatchEvent(new MouseEvent('mousemove', {
  clientX: box.left + (found.lit[0] % map.width + 0.5) / map.width * box.width,
  clientY: box.top + (Math.floor(found.lit[0] / map.width) + 0.5) / map.height * box.height}));
found.tip = document.getElementById('tip').textContent;
found.fetched = performance.getEntriesByType('resource').length;
"""

PATH_PROBE = """
const found = {header: document.querySelector('header').textContent};
found.injected = document.querySelectorAll('img, u').length;
const rows = [...document.querySelectorAll('.path .row')];
const top = document.querySelector('.path svg').getBoundingClientRect().top;
found.rows = rows.map(row => [...row.children].map(cell => cell.textContent));
const nameAt = point => rows.find(row => row.getBoundingClientRect().bottom > top + point.y).firstChild.textContent;
found.edges = [...document.querySelectorAll('.path path')].map(
    edge => [0, edge.getTotalLength()].map(length => nameAt(edge.getPointAtLength(length))));
"""

LIST_PROBE = """
const links = [...document.querySelectorAll('#wrong a')], last = document.querySelector('.suspect:last-child details');
const found = {listed: links.map(link => link.textContent)};
links.at(-1).click();
last.dispatchEvent(new Event('toggle'));
found.opened = [...document.querySelectorAll('.suspect details[open] h2')].map(title => title.textContent);
found.last = last.textContent;
"""

MARKUP = "</script><img src=x><u>&amp;<!--"


@pytest.fixture
def browse(tmp_path):
    """Returns what the probe has put in `found`."""
    browser = shutil.which("chromium") or shutil.which("chromium-browser")
    if not browser:
        pytest.skip("Chromium is not installed")

    def run(page, probe):
        output = "Object.assign(document.createElement('output'), {textContent: JSON.stringify(found)})"
        page.write_text(f"{page.read_text()}<script>{{{probe}document.body.replaceChildren({output});}}</script>")
        flags = ["--headless", "--no-sandbox", "--disable-gpu", "--disable-background-networking"]
        flags += ["--window-size=1200,900", f"--user-data-dir={tmp_path / 'profile'}"]
        command = [browser, *flags, "--dump-dom", page.as_uri()]
        dom = subprocess.run(command, capture_output=True, text=True, timeout=240, check=True).stdout
        return json.loads(html.unescape(re.search("<output>(.*)</output>", dom)[1]))

    return run


def test_a_page_of_ten_thousand_tensors(kernelscope, save, rng, tmp_path, browse):
    name = MARKUP
    reference = {f"model.layers.{i}.self_attn.output": rng.normal(size=32).astype(np.float32) for i in range(9999)}
    reference[name] = rng.normal(size=(700, 900)).astype(np.float32)
    run = {key: value.astype(np.float16) for key, value in reference.items()}
    run[name][123, 456] = 50
    page = tmp_path / "page.html"
    assert kernelscope("diff", save(reference), save(run), "--html", page).returncode == 1
    assert page.stat().st_size < 10e6

    found = browse(page, PROBE)
    assert found["title"] == f"Fault at {name}"
    assert (found["injected"], found["fetched"]) == (0, 0)
    assert 0 < found["rows"] < 50
    assert found["matches"] == ["model.layers.4321.self_attn.output"]
    assert len(found["lit"]) == 1
    assert found["tip"].startswith("[123, 456]") and "run       50" in found["tip"]


@pytest.fixture
def fused_layer(save, rng):
    """A wrong sum, of which the reference lacks two of the steps before it."""
    x, norm, total = rng.normal(size=(3, 16, 32)).astype(np.float32)
    attributes = {
        "x": {"op": "GET_ROWS", "inputs": []},
        "norm": {"op": "RMS_NORM", "inputs": ["x"]},
        "up": {"op": "MUL_MAT", "inputs": ["norm"], "weights": [f"a={MARKUP}=F32"]},
        "gelu": {"op": "GELU\x1b[31m", "inputs": ["up"]},
        "sum": {"op": MARKUP, "inputs": ["x", "gelu"], "weights": ["bias=F32"]},
    }
    up, gelu = rng.normal(size=(2, 16, 50)).astype(np.float32)
    run = {"x": x, "norm": norm, "up": up, "gelu": gelu, "sum": 2 * total}
    edges = {"kernelscope.format": "1", "kernelscope.tensors": json.dumps(attributes)}
    return save({"x": x, "norm": norm, "sum": total}), save(run, **edges)


def test_text_and_json_name_the_operation_its_inputs_and_its_weights(kernelscope, fused_layer):
    assert kernelscope("diff", *fused_layer).stdout.splitlines()[1:5] == [
        f"  computed by {MARKUP} from x, gelu with bias (F32)",
        "  the fault may also lie in what came before it and was not compared:",
        r"    gelu by GELU\x1b[31m",
        f"    up by MUL_MAT with a={MARKUP} (F32)",
    ]
    report = json.loads(kernelscope("diff", *fused_layer, "--json").stdout)
    fault = report["first_fault"]
    assert (fault["op"], fault["inputs"], fault["weights"]) == (MARKUP, ["x", "gelu"], ["bias=F32"])
    assert [tensor["op"] for tensor in report["tensors"]] == ["GET_ROWS", "RMS_NORM", MARKUP]
    path = fault["path"]
    assert {node["name"]: (node["position"], [path[place]["name"] for place in node["inputs"]]) for node in path} == {
        "sum": (2, ["x", "gelu"]),
        "gelu": (None, ["up"]),
        "up": (None, ["norm"]),
        "norm": (1, []),
        "x": (0, []),
    }


def test_the_page_draws_the_path_back_to_the_last_good_tensors(kernelscope, fused_layer, tmp_path, browse):
    page = tmp_path / "page.html"
    assert kernelscope("diff", *fused_layer, "--html", page).returncode == 1
    found = browse(page, PATH_PROBE)
    assert found["injected"] == 0
    assert f"Computed by {MARKUP} from x, gelu with bias (F32)." in found["header"]
    assert [row[0] for row in found["rows"]] == ["sum", "gelu", "up", "norm", "x"]
    assert found["rows"][2:4] == [
        ["up", "MUL_MAT", f"a={MARKUP} (F32)", "not compared"],
        ["norm", "RMS_NORM", "", "ok, error 0"],
    ]
    assert sorted(found["edges"]) == [["gelu", "up"], ["sum", "gelu"], ["sum", "x"], ["up", "norm"]]


def test_every_wrong_weight_is_named(kernelscope, rng, tmp_path, browse):
    reference = {f"layers.{i}.weight": rng.normal(size=(16, 32)).astype(np.float32) for i in range(60)}
    wrong = list(reference)[10:]
    run = reference | {name: 2 * reference[name] for name in wrong}
    for side, weights in [("reference", reference), ("run", run)]:
        (tmp_path / side).mkdir()
        (tmp_path / side / "config.json").write_text('{"model_type": "any"}')
        save_file(weights, tmp_path / side / "model.safetensors")
    text = kernelscope("diff", "reference", "run", "--html", "page.html", cwd=tmp_path).stdout
    assert re.findall(r"^FAULT at (\S+)", text, re.M) + re.findall(r"^  (layers\S+): scaled$", text, re.M) == wrong[:45]
    assert "  and 5 more: see --json or --html\n\n50 of 60 tensors are wrong." in text
    assert "last good" not in text

    found = browse(tmp_path / "page.html", LIST_PROBE)
    assert found["listed"] == wrong
    assert found["opened"] == [f"Fault: {name} (scaled)" for name in [*wrong[:10], wrong[-1]]]
    assert "The run is the reference times 2" in found["last"]
