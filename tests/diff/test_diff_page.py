"""Opens the HTML report in headless Chromium, with a probe appended that acts as a reader would."""

import html
import json
import re
import shutil
import subprocess

import numpy as np
import pytest

PROBE = """<script>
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
document.body.replaceChildren(Object.assign(document.createElement('output'), {textContent: JSON.stringify(found)}));
</script>"""


def test_a_page_of_ten_thousand_tensors(kernelscope, save, rng, tmp_path):
    browser = shutil.which("chromium") or shutil.which("chromium-browser")
    if not browser:
        pytest.skip("Chromium is not installed")
    name = "</script><img src=x><u>&amp;<!--"
    reference = {f"model.layers.{i}.self_attn.output": rng.normal(size=32).astype(np.float32) for i in range(9999)}
    reference[name] = rng.normal(size=(700, 900)).astype(np.float32)
    run = {key: value.astype(np.float16) for key, value in reference.items()}
    run[name][123, 456] = 50
    page = tmp_path / "page.html"
    assert kernelscope("diff", save(reference), save(run), "--html", page).returncode == 1
    assert page.stat().st_size < 10e6

    page.write_text(page.read_text() + PROBE)
    flags = ["--headless", "--no-sandbox", "--disable-gpu", "--disable-background-networking", "--window-size=1200,900"]
    command = [browser, *flags, f"--user-data-dir={tmp_path / 'profile'}", "--dump-dom", page.as_uri()]
    dom = subprocess.run(command, capture_output=True, text=True, timeout=240, check=True).stdout
    found = json.loads(html.unescape(re.search("<output>(.*)</output>", dom)[1]))
    assert found["title"] == f"Fault at {name}"
    assert (found["injected"], found["fetched"]) == (0, 0)
    assert 0 < found["rows"] < 50
    assert found["matches"] == ["model.layers.4321.self_attn.output"]
    assert len(found["lit"]) == 1
    assert found["tip"].startswith("[123, 456]") and "run       50" in found["tip"]
