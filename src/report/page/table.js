// All tensors, with a search. Only the rows in view exist, however many tensors there are.

import {byId, row, rowHeight} from './elements.js';
import {figure, report, shapeOf, tensors} from './report.js';

const rowsInView = 24;
const rowsAboveChosen = 5;

function pairingText(tensor) {
  let text = {name: 'by name', none: 'unpaired'}[tensor.paired_by] ?? `${tensor.reference_name} by ${tensor.paired_by}`;
  if (tensor.pairing_guessed) text += ' (a guess)';
  if (tensor.pairing_detail) text += `: ${tensor.pairing_detail}`;
  return text;
}

function tensorRow(position) {
  const tensor = tensors[position];
  const name = tensor.rank === null ? tensor.name : `${tensor.name} (rank ${tensor.rank})`;
  const errors = [figure(tensor.error), figure(tensor.expected)];
  const made = row('row', [
    position + 1,
    name,
    tensor.status,
    shapeOf(tensor),
    tensor.precision,
    ...errors,
    pairingText(tensor),
  ]);
  made.children[2].className = tensor.status;
  return made;
}

function searchedText(tensor) {
  const fields = [tensor.name, tensor.reference_name, tensor.status, tensor.source, tensor.op, ...tensor.weights];
  return fields.join('\n').toLowerCase();
}

/** Returns a function that scrolls to the tensor at a position. */
export function showTable() {
  const scroller = byId('scroller');
  const search = byId('search');
  const keys = tensors.map(searchedText);
  let shown = [];
  let chosen = -1;

  function draw() {
    const first = Math.floor(scroller.scrollTop / rowHeight);
    const rows = shown.slice(first, first + rowsInView).map((position, offset) => {
      const made = tensorRow(position);
      made.classList.toggle('chosen', position === chosen);
      made.style.top = `${(first + offset) * rowHeight}px`;
      return made;
    });
    byId('rows').replaceChildren(...rows);
  }

  function filter() {
    const words = search.value.toLowerCase().split(/\s+/);
    shown = [...keys.keys()].filter(position => words.every(word => keys[position].includes(word)));
    byId('matches').textContent = `${shown.length} of ${tensors.length}`;
    byId('rows').style.height = `${shown.length * rowHeight}px`;
    scroller.scrollTop = 0;
    draw();
  }

  function choose(position) {
    search.value = '';
    chosen = position;
    filter();
    scroller.scrollTop = (position - rowsAboveChosen) * rowHeight;
    draw();
  }

  scroller.prepend(row('row head', ['#', 'name', 'status', 'shape', 'precision', 'error', 'expected', 'paired']));
  scroller.addEventListener('scroll', draw);
  search.addEventListener('input', filter);
  choose(report.first_fault?.position ?? -1);
  return position => {
    choose(position);
    scroller.scrollIntoView({block: 'nearest'});
  };
}
