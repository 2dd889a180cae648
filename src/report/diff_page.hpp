#pragma once

namespace kernelscope::report {

/// The HTML report up to its data and its script. Nothing of a user's goes in here: the script adds that, as text.
inline constexpr char diff_page[] = R"html(<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy"
      content="default-src 'none'; style-src 'unsafe-inline'; script-src 'unsafe-inline'">
<title>kernelscope diff</title>
<style>
:root {
  color-scheme: light dark;
  --page: #f6f7f9; --card: #ffffff; --ink: #1a1f26; --muted: #5c6672; --line: #dde1e6; --band: #dbe6f3;
  --ok: #1f6fb5; --fault: #c92a2a; --inherited: #c77700; --diverged: #7b4fc4; --unchecked: #5c6672;
  --pass: #1d7a46; --nonfinite: #e000c8;
}
@media (prefers-color-scheme: dark) {
  :root {
    --page: #111418; --card: #1a1e24; --ink: #e4e7eb; --muted: #9aa4b0; --line: #313842; --band: #243347;
    --ok: #6cb2f0; --fault: #ff6b6b; --inherited: #e8ad4f; --diverged: #b596f0; --unchecked: #9aa4b0;
    --pass: #56c98a; --nonfinite: #ff5cf0;
  }
}
* { box-sizing: border-box; }
body { margin: 0 auto; max-width: 1180px; padding: 16px; background: var(--page); color: var(--ink);
       font: 14px/1.45 system-ui, sans-serif; overflow-wrap: anywhere; }
header, section { background: var(--card); border: 1px solid var(--line); border-radius: 6px; padding: 14px 18px;
                  margin-bottom: 12px; }
header { border-left: 5px solid var(--pass); }
header.failed { border-left-color: var(--fault); }
h1 { font-size: 21px; margin: 0 0 4px; }
h2 { font-size: 15px; margin: 0 0 8px; }
h3, figcaption { font-size: 12px; font-weight: 600; margin: 0 0 3px; color: var(--muted); }
p { margin: 3px 0; }
ul { margin: 0 0 8px; padding-left: 18px; }
code, .row, #tip { font-family: ui-monospace, monospace; }
code, .row > span { unicode-bidi: isolate; }
.muted { color: var(--muted); }
.ok { color: var(--ok); } .fault { color: var(--fault); } .inherited { color: var(--inherited); }
.diverged { color: var(--diverged); } .unchecked { color: var(--unchecked); }
.beside { display: flex; flex-wrap: wrap; gap: 4px 16px; margin-top: 8px; }
.beside > * { flex: 1 1 260px; min-width: 0; margin: 0; }
figcaption span { font-weight: 400; float: right; }
figure canvas { width: 100%; height: 192px; image-rendering: pixelated; border: 1px solid var(--line); display: block; }
#chart { width: 100%; height: 220px; display: block; cursor: pointer; }
#legend span { margin-right: 14px; font-size: 12px; white-space: nowrap; }
#legend i { display: inline-block; width: 14px; height: 10px; margin-right: 5px; background: var(--band); }
input { width: min(100%, 420px); padding: 5px 8px; margin: 0 10px 8px 0; font: inherit; color: inherit;
        background: var(--page); border: 1px solid var(--line); border-radius: 4px; }
#table { overflow-x: auto; }
#scroller { max-height: 420px; overflow-y: auto; min-width: 860px; }
#rows { position: relative; }
.row { display: grid; grid-template-columns: 58px minmax(200px, 3fr) 80px 1.1fr 76px 70px 70px 1.3fr; gap: 8px;
       width: 100%; height: 24px; line-height: 23px; font-size: 12px; border-bottom: 1px solid var(--line); }
.row > span { overflow: hidden; text-overflow: ellipsis; white-space: nowrap; }
#rows .row { position: absolute; }
.row.head { position: sticky; top: 0; z-index: 1; background: var(--card); color: var(--muted); font-weight: 600; }
.row.chosen { background: var(--band); }
#tip { position: fixed; z-index: 2; max-width: 460px; padding: 6px 9px; font-size: 12px; white-space: pre-wrap;
       pointer-events: none; background: var(--ink); color: var(--page); border-radius: 4px; }
</style>
<noscript>This report is drawn by a script. <code>kernelscope diff</code> prints the same verdict as text.</noscript>
<header id="verdict"></header>
<section id="notes" hidden><h2>Notes</h2></section>
<section id="along">
  <h2>Error along the run</h2>
  <canvas id="chart" role="img" aria-label="Each tensor's error and the expected noise, on a log scale"></canvas>
  <div id="legend"><span><i></i>expected noise</span></div>
</section>
<div id="suspects"></div>
<section>
  <h2>Tensors</h2>
  <input id="search" type="search" placeholder="Search by name, status or source" aria-label="Search the tensors">
  <span id="matches" class="muted"></span>
  <div id="table"><div id="scroller" role="table" tabindex="0"><div id="rows"></div></div></div>
</section>
<div id="tip" hidden></div>
)html";

}  // namespace kernelscope::report
