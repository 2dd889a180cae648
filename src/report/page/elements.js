// The report's data, and what every part draws with. Names reach the page only as text nodes.

'use strict';
const byId = id => document.getElementById(id);
const report = JSON.parse(byId('report').textContent);
const tensors = report.tensors;
const colour = name => getComputedStyle(document.documentElement).getPropertyValue('--' + name).trim();
const figure = value => value === null ? '-' : value === 0 ? '0'
    : Math.abs(value) < 1e-3 || Math.abs(value) >= 1e4 ? value.toExponential(1) : String(+value.toPrecision(3));
const counted = (count, noun) => `${count} ${noun}${count === 1 ? '' : 's'}`;
const shapeOf = tensor => `[${tensor.shape.join(', ')}] ${tensor.run_dtype}`;
const noun = report.checked_share === null ? 'tensor' : 'step';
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

/// A line of a table. A cell that is cut short shows its whole text on hover.
function row(className, cells) {
  const cell = text => Object.assign(element('span', '', text), {title: text, role: 'cell'});
  return Object.assign(element('div', className, ...cells.map(cell)), {role: 'row'});
}
