// The way from a fault back to the compared tensors that it was computed from: a row for each tensor, and an arc for
// each edge.

const weightText = weight => weight.replace(/=([^=]*)$/, ' ($1)');
/// A run without edges of its own is drawn with the reference's.
const isReferencePath = fault => fault.path[0]?.name === fault.reference_name && fault.name !== fault.reference_name;

/// The places of the path, with each tensor after all that read it.
function readersFirst(path) {
  const readers = path.map(() => 0), order = [], ready = [0];
  for (const node of path) node.inputs.forEach(input => ++readers[input]);
  while (ready.length) {
    order.push(ready.pop());
    for (const input of path[order.at(-1)].inputs) {
      if (--readers[input] === 0) ready.push(input);
    }
  }
  return order;
}

function shape(tag, attributes) {
  const made = document.createElementNS('http://www.w3.org/2000/svg', tag);
  for (const [key, value] of Object.entries(attributes)) made.setAttribute(key, value);
  return made;
}

function drawPath(path) {
  const rowHeight = 24, gutter = 84, dotX = gutter - 12, radius = 4;
  const order = readersFirst(path), y = place => (order.indexOf(place) + 0.5) * rowHeight;
  const edges = [], dots = [], rows = [];
  for (const place of order) {
    const node = path[place], tensor = node.position === null ? null : tensors[node.position];
    for (const input of node.inputs) {
      // A longer edge swings further out, so that it passes the dots between its ends.
      const skipped = (y(input) - y(place)) / rowHeight - 1, outX = dotX - dotX * skipped / (skipped + 2);
      edges.push(shape('path', {d: `M${dotX} ${y(place)}C${outX} ${y(place)} ${outX} ${y(input)} ${dotX} ${y(input)}`}));
    }
    const status = tensor?.status ?? 'unchecked';
    dots.push(shape('circle', {cx: dotX, cy: y(place), r: radius, class: status}));
    const made = row('row', [node.name, node.op ?? '', node.weights.map(weightText).join(', '),
                             tensor ? `${status}, error ${figure(tensor.error)}` : 'not compared']);
    made.lastChild.className = status;
    made.style.paddingLeft = gutter + 'px';
    rows.push(made);
  }
  const picture = shape('svg', {width: gutter, height: order.length * rowHeight, 'aria-hidden': true});
  picture.append(...edges, ...dots);
  return Object.assign(element('div', 'path', picture, ...rows), {role: 'table'});
}
