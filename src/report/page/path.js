// The way from a fault back to the compared tensors that it was computed from: a row for each tensor, and an arc for
// each edge.

import {element, row, rowHeight} from './elements.js';
import {figure, tensors, weightText} from './report.js';

/** The room for the arcs, left of the rows. */
const gutter = 84;
const dotX = gutter - 12;
const dotRadius = 4;

/** The places of the path, with each tensor after all that read it. */
function readersFirst(path) {
  const readers = path.map(() => 0);
  for (const input of path.flatMap(node => node.inputs)) readers[input] += 1;
  const order = [];
  const ready = [0];
  while (ready.length) {
    order.push(ready.pop());
    for (const input of path[order.at(-1)].inputs) {
      readers[input] -= 1;
      if (readers[input] === 0) ready.push(input);
    }
  }
  return order;
}

function svgElement(tag, attributes) {
  const made = document.createElementNS('http://www.w3.org/2000/svg', tag);
  for (const [key, value] of Object.entries(attributes)) made.setAttribute(key, value);
  return made;
}

/** A longer edge swings further out, so that it passes the dots between its ends. */
function edgeArc(fromY, toY) {
  const skipped = (toY - fromY) / rowHeight - 1;
  const outX = dotX - (dotX * skipped) / (skipped + 2);
  return svgElement('path', {d: `M${dotX} ${fromY}C${outX} ${fromY} ${outX} ${toY} ${dotX} ${toY}`});
}

const statusOf = node => (node.position === null ? 'unchecked' : tensors[node.position].status);

function nodeRow(node) {
  let outcome = 'not compared';
  if (node.position !== null) outcome = `${statusOf(node)}, error ${figure(tensors[node.position].error)}`;
  const made = row('row', [node.name, node.op ?? '', node.weights.map(weightText).join(', '), outcome]);
  made.lastChild.className = statusOf(node);
  made.style.paddingLeft = `${gutter}px`;
  return made;
}

export function drawPath(path) {
  const order = readersFirst(path);
  const y = place => (order.indexOf(place) + 0.5) * rowHeight;
  const picture = svgElement('svg', {width: gutter, height: order.length * rowHeight, 'aria-hidden': true});
  for (const place of order) picture.append(...path[place].inputs.map(input => edgeArc(y(place), y(input))));
  for (const place of order) {
    picture.append(svgElement('circle', {cx: dotX, cy: y(place), r: dotRadius, class: statusOf(path[place])}));
  }
  const rows = order.map(place => nodeRow(path[place]));
  return Object.assign(element('div', 'path', picture, ...rows), {role: 'table'});
}
