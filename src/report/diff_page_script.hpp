#pragma once

namespace kernelscope::report {

/// Draws the HTML report from its JSON. Names reach the page only as text nodes.
inline constexpr char diff_page_script[] = R"js(
'use strict';
const byId = id => document.getElementById(id);
const report = JSON.parse(byId('report').textContent);
const tensors = report.tensors;
const colour = name => getComputedStyle(document.documentElement).getPropertyValue('--' + name).trim();
const figure = value => value === null ? '-' : value === 0 ? '0'
    : Math.abs(value) < 1e-3 || Math.abs(value) >= 1e4 ? value.toExponential(1) : String(+value.toPrecision(3));
const counted = (count, noun) => `${count} ${noun}${count === 1 ? '' : 's'}`;
const shapeOf = tensor => `[${tensor.shape.join(', ')}] ${tensor.run_dtype}`;
const redraws = [];

function element(tag, className, ...children) {
  const made = document.createElement(tag);
  if (className) made.className = className;
  made.append(...children);
  return made;
}
const code = text => element('code', '', text);

function hover(target, describe) {
  const tip = byId('tip');
  target.addEventListener('mousemove', event => {
    tip.textContent = describe(event);
    tip.hidden = false;
    tip.style.left = Math.max(0, Math.min(event.clientX + 14, innerWidth - tip.offsetWidth - 20)) + 'px';
    tip.style.top = Math.min(event.clientY + 14, innerHeight - tip.offsetHeight - 4) + 'px';
  });
  target.addEventListener('mouseleave', () => { tip.hidden = true; });
}

/// Where an event lies in its target, from 0 to just under 1 along each side.
function share(event) {
  const box = event.target.getBoundingClientRect(), within = part => Math.min(Math.max(part, 0), 1 - 1e-9);
  return [within((event.clientX - box.left) / box.width), within((event.clientY - box.top) / box.height)];
}

function showVerdict() {
  const header = byId('verdict'), fault = report.first_fault;
  const passed = tensors.filter(tensor => tensor.status === 'ok').length;
  header.className = report.ok ? '' : 'failed';
  if (fault) {
    header.append(element('h1', '', element('span', 'fault', 'Fault'), ' at ', code(fault.name),
                          fault.rank === null ? '' : ` on rank ${fault.rank}`),
                  element('p', '', element('b', '', fault.pattern + ': '), fault.measured[0]));
  } else {
    const undecided = report.verdict === 'undecided';
    let title = undecided ? 'Undecided' : 'No fault';
    if (report.incomplete) title = 'No fault, as far as an incomplete trace goes';
    if (!report.ok && !(undecided && report.require_decided)) title = 'Missing tensors or rows fail --strict';
    let outcome = undecided ? `without a proven fault. To settle it, ${report.to_settle}.` : 'within rounding.';
    if (report.exact) outcome = 'equal.';
    header.append(element('h1', '', title), element('p', '', `${passed} of ${counted(tensors.length, 'tensor')} ${outcome}`));
  }
  const {median, worst, worst_name: blindest} = report.sensitivity;
  if (worst) {
    header.append(element('p', 'muted', `${fault ? 'Up to the fault, a' : 'A'} relative error of ${figure(median)} would ` +
                                        `show in a typical tensor, and of ${figure(worst)} in `, code(blindest), '.'));
  }
  header.append(element('p', 'muted', 'Reference ', code(report.reference), ', run ', code(report.run)));
  document.title = `${fault ? 'Fault at ' + fault.name : header.firstChild.textContent} - kernelscope diff`;
}

function showNotes() {
  const most = 50, list = element('ul');
  const some = names => names.slice(0, most).join(', ') + (names.length > most ? ', ...' : '');
  for (const warning of report.warnings) list.append(element('li', '', element('b', '', 'Warning: '), warning));
  for (const note of report.notes) list.append(element('li', '', ...(note.name ? [code(note.name), ': '] : []), note.text));
  for (const [title, names] of [['Only in the reference', report.only_in_reference], ['Only in the run', report.only_in_run],
                                ['Compared in only some rows', report.partly_compared]]) {
    if (names.length) list.append(element('li', '', `${title} (${names.length}): `, code(some(names))));
  }
  byId('notes').append(list);
  byId('notes').hidden = !list.firstChild;
}

function showChart() {
  const canvas = byId('chart'), left = 44, right = 8, top = 8, bottom = 22;
  let least = Infinity, most = 0;
  for (const value of tensors.flatMap(tensor => [tensor.error, tensor.expected]).filter(value => value > 0)) {
    least = Math.min(least, value);
    most = Math.max(most, value);
  }
  const low = most ? Math.floor(Math.log10(least)) : -8, high = most ? Math.floor(Math.log10(most)) + 1 : 0;
  redraws.push(() => {
    const width = canvas.clientWidth, height = canvas.clientHeight, step = (width - left - right) / tensors.length;
    canvas.width = width * devicePixelRatio;
    canvas.height = height * devicePixelRatio;
    const pen = canvas.getContext('2d');
    pen.scale(devicePixelRatio, devicePixelRatio);
    const x = position => left + position * step;
    const y = value => top + (height - top - bottom) * (value > 0 ? (high - Math.log10(value)) / (high - low) : 1);
    pen.fillStyle = colour('band');
    pen.beginPath();
    pen.moveTo(left, y(0));
    tensors.forEach((tensor, i) => [i, i + 1].forEach(edge => pen.lineTo(x(edge), y(tensor.expected))));
    pen.lineTo(x(tensors.length), y(0));
    pen.fill();
    pen.font = '11px system-ui, sans-serif';
    for (let power = low; power <= high; power += Math.ceil((high - low) / 10)) {
      pen.fillStyle = colour('line');
      pen.fillRect(left, y(10 ** power), width - left - right, 1);
      pen.fillStyle = colour('muted');
      pen.fillText(power === 0 ? '1' : '1e' + power, 4, y(10 ** power) + 4);
    }
    pen.textAlign = 'center';
    const tick = [1, 2, 5, 10].map(n => n * 10 ** Math.floor(Math.log10(tensors.length / 8 + 1)))
        .find(n => tensors.length / n <= 10);
    for (let n = tick; n < tensors.length; n += tick) pen.fillText(n, x(n - 0.5), height - 5);
    // Faults are drawn last, so that no crowd hides them. An error that is not a number goes on top.
    for (const status of ['ok', 'diverged', 'inherited', 'fault']) {
      pen.fillStyle = colour(status);
      const radius = status === 'fault' ? 5 : Math.min(Math.max(step / 2.5, 1.2), 3);
      tensors.forEach((tensor, i) => {
        if (tensor.status !== status) return;
        pen.beginPath();
        pen.arc(x(i + 0.5), tensor.error === null ? top : y(tensor.error), radius, 0, 2 * Math.PI);
        pen.fill();
        if (status === 'fault') pen.fillRect(x(i + 0.5) - 0.5, top, 1, height - top - bottom);
      });
    }
  });
  const positionOf = event => {
    const along = (share(event)[0] * canvas.clientWidth - left) / (canvas.clientWidth - left - right);
    return Math.min(Math.max(Math.floor(along * tensors.length), 0), tensors.length - 1);
  };
  hover(canvas, event => {
    const tensor = tensors[positionOf(event)];
    return `${tensor.name}\n${tensor.status}: error ${figure(tensor.error)}, expected ${figure(tensor.expected)}, ` +
           `limit ${figure(tensor.limit)}${tensor.allowances.length ? ` (${tensor.allowances.join(', ')})` : ''}`;
  });
  canvas.addEventListener('click', event => table.reveal(positionOf(event)));
  for (const status of new Set(tensors.map(tensor => tensor.status))) {
    if (status !== 'unchecked') byId('legend').append(element('span', status, '\u25cf ' + status));
  }
}

function unravel(flat, shape) {
  return [...shape].reverse().map(length => {
    const index = flat % length;
    flat = Math.floor(flat / length);
    return index;
  }).reverse();
}

function heatMaps(map, tensor) {
  const texts = Object.fromEntries(['reference', 'run', 'error'].map(side => [side, map[side].split(' ')]));
  const sizes = texts.reference.map(Number).map(Math.abs).filter(Number.isFinite).sort((a, b) => a - b);
  // Outliers would leave everything else blank, so the colours end at the 98th percentile.
  const range = sizes[Math.floor(sizes.length * 0.98)] || sizes.at(-1) || 1;
  const worst = texts.error.map(Number).filter(Number.isFinite).reduce((a, b) => Math.max(a, b), 0);
  const quiet = Math.min(tensor.expected || Infinity, worst / 10) || 1;
  const signed = value => [value < 0 ? 'ok' : 'inherited', Math.min(Math.abs(value) / range, 1)];
  const logarithmic = value => ['fault', value > quiet ? (Math.log(value / quiet) / Math.log(worst / quiet)) ** 2 : 0];
  return element('div', 'beside', ...Object.keys(texts).map(side => {
    const canvas = element('canvas');
    redraws.push(() => {
      [canvas.width, canvas.height] = [map.columns, map.rows];
      const pen = canvas.getContext('2d');
      const colours = Object.fromEntries(['ok', 'inherited', 'fault', 'nonfinite'].map(name => [name, colour(name)]));
      texts[side].map(Number).forEach((value, cell) => {
        const [name, strength] = !Number.isFinite(value) ? ['nonfinite', 1] : (side === 'error' ? logarithmic : signed)(value);
        pen.fillStyle = colours[name];
        pen.globalAlpha = strength;
        pen.fillRect(cell % map.columns, Math.floor(cell / map.columns), 1, 1);
      });
    });
    hover(canvas, event => {
      const [across, down] = share(event);
      const cell = Math.floor(down * map.rows) * map.columns + Math.floor(across * map.columns);
      return `[${unravel(map.element[cell], tensor.shape).join(', ')}]\nreference ${texts.reference[cell]}\n` +
             `run       ${texts.run[cell]}\nerror     ${texts.error[cell]}`;
    });
    const scale = side === 'error' ? `${figure(quiet)} to ${figure(worst)}, log scale`
                                   : `blue -${figure(range)}, amber +${figure(range)}`;
    return element('figure', '', element('figcaption', '', side, element('span', '', scale)), canvas);
  }));
}

function showSuspect(fault, index) {
  const tensor = tensors[fault.position], map = report.maps[index];
  const list = (title, lines) => element('div', '', element('h3', '', title),
                                         element('ul', '', ...lines.map(line => element('li', '', line))));
  const facts = [shapeOf(tensor), `tensor ${fault.position + 1} of ${tensors.length}`];
  if (fault.source) facts.push('traced at ' + fault.source);
  if (tensor.paired_by !== 'name') facts.push(`paired with ${tensor.reference_name} by ${tensor.paired_by}`);
  if (fault.error > fault.expected && fault.expected) facts.push(`error ${figure(fault.error)}, expected ${figure(fault.expected)}`);
  if (index === 0 && tensors.length > 1) {
    facts.push(fault.last_good === null ? 'no tensor before it is right, so the inputs may differ'
                                        : 'last good tensor: ' + fault.last_good);
  }
  if (fault.inherited) facts.push(`inherited by ${counted(fault.inherited, 'later tensor')}`);
  const section = element('section', 'suspect',
      element('h2', '', index === 0 ? 'First fault: ' : 'Also suspect: ', code(fault.name), ` (${fault.pattern})`),
      element('p', 'muted', facts.join(' \u00b7 ')),
      fault.weak ? element('p', 'inherited', 'The evidence is weak: the error is near the limit.') : '',
      element('div', 'beside', list('Measured', fault.measured), fault.guesses.length ? list('Guessed', fault.guesses) : ''));
  if (map.rows) {
    section.append(heatMaps(map, tensor),
                   element('p', 'muted', 'Each cell shows the worst of its elements. Magenta is NaN or infinity.'));
  }
  byId('suspects').append(section);
}

/// Only the rows in view exist, however many tensors there are.
function makeTable() {
  const rowHeight = 24, rowsInView = 24, scroller = byId('scroller'), search = byId('search');
  const row = (className, cells) => {
    const made = element('div', className, ...cells.map(text => Object.assign(element('span', '', text), {title: text, role: 'cell'})));
    return Object.assign(made, {role: 'row'});
  };
  const keys = tensors.map(tensor => [tensor.name, tensor.reference_name, tensor.status, tensor.source].join('\n').toLowerCase());
  let shown = [], chosen = -1;
  function draw() {
    const first = Math.floor(scroller.scrollTop / rowHeight);
    byId('rows').replaceChildren(...shown.slice(first, first + rowsInView).map((position, i) => {
      const tensor = tensors[position];
      const pairing = (tensor.paired_by === 'name' ? 'by name' : `${tensor.reference_name} by ${tensor.paired_by}`) +
                      (tensor.pairing_guessed ? ' (a guess)' : '') + (tensor.pairing_detail ? ': ' + tensor.pairing_detail : '');
      const made = row(position === chosen ? 'row chosen' : 'row',
                       [position + 1, tensor.name + (tensor.rank === null ? '' : ` (rank ${tensor.rank})`), tensor.status,
                        shapeOf(tensor), tensor.precision, figure(tensor.error), figure(tensor.expected), pairing]);
      made.children[2].className = tensor.status;
      made.style.top = (first + i) * rowHeight + 'px';
      return made;
    }));
  }
  function filter() {
    const words = search.value.toLowerCase().split(/\s+/);
    shown = [...keys.keys()].filter(position => words.every(word => keys[position].includes(word)));
    byId('matches').textContent = `${shown.length} of ${tensors.length}`;
    byId('rows').style.height = shown.length * rowHeight + 'px';
    scroller.scrollTop = 0;
    draw();
  }
  function choose(position) {
    search.value = '';
    chosen = position;
    filter();
    scroller.scrollTop = (position - 5) * rowHeight;
    draw();
  }
  scroller.prepend(row('row head', ['#', 'name', 'status', 'shape', 'precision', 'error', 'expected', 'paired']));
  scroller.addEventListener('scroll', draw);
  search.addEventListener('input', filter);
  choose(report.first_fault ? report.first_fault.position : -1);
  return {reveal(position) { choose(position); scroller.scrollIntoView({block: 'nearest'}); }};
}

showVerdict();
showNotes();
showChart();
report.faults.forEach(showSuspect);
const table = makeTable();
const redraw = () => redraws.forEach(draw => draw());
redraw();
addEventListener('resize', redraw);
matchMedia('(prefers-color-scheme: dark)').addEventListener('change', redraw);
)js";

}  // namespace kernelscope::report
