/// Only the rows in view exist, however many tensors there are.
function makeTable() {
  const rowHeight = 24, rowsInView = 24, scroller = byId('scroller'), search = byId('search');
  const keys = tensors.map(tensor => [tensor.name, tensor.reference_name, tensor.status, tensor.source, tensor.op,
                                      ...tensor.weights].join('\n').toLowerCase());
  let shown = [], chosen = -1;
  function draw() {
    const first = Math.floor(scroller.scrollTop / rowHeight);
    byId('rows').replaceChildren(...shown.slice(first, first + rowsInView).map((position, i) => {
      const tensor = tensors[position];
      const pairing = ({name: 'by name', none: 'unpaired'}[tensor.paired_by] ?? `${tensor.reference_name} by ${tensor.paired_by}`) +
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
