/// Later faults are folded, and drawn when they are opened.
const mostOpenFaults = 10;

/// Where every tensor is judged on its own, no fault matters more than another, so all are named at the top.
function listFaults() {
  if (!report.independent || report.faults.length < 2) return;
  const wrong = tensors.filter(tensor => tensor.status === 'fault').length;
  const items = report.faults.map((fault, index) => {
    const link = Object.assign(element('a', '', code(fault.name)), {href: '#'});
    link.addEventListener('click', event => {
      event.preventDefault();
      const section = byId('suspects').children[index];
      section.firstChild.open = true;
      section.scrollIntoView();
    });
    return element('li', '', link, ': ' + fault.pattern);
  });
  byId('wrong').append(element('h2', '', `${wrong} of ${counted(tensors.length, noun)} ${wrong === 1 ? 'is' : 'are'} wrong`),
                       element('p', 'muted', 'Each was judged on its own, so none inherits its error from another.'),
                       element('ul', '', ...items));
  byId('wrong').hidden = false;
}

function factsOf(fault, index) {
  const tensor = tensors[fault.position];
  const facts = [shapeOf(tensor), `${noun} ${fault.position + 1} of ${tensors.length}`];
  if (fault.source) facts.push('traced at ' + fault.source);
  if (!['name', 'none'].includes(tensor.paired_by)) facts.push(`paired with ${tensor.reference_name} by ${tensor.paired_by}`);
  if (fault.error > fault.expected && fault.expected) facts.push(`error ${figure(fault.error)}, expected ${figure(fault.expected)}`);
  if (index === 0 && tensors.length > 1 && !report.independent) {
    facts.push(fault.last_good === null ? 'no tensor before it is right, so the inputs may differ'
                                        : 'last good tensor: ' + fault.last_good);
  }
  if (fault.inherited) facts.push(`inherited by ${counted(fault.inherited, 'later tensor')}`);
  return facts;
}

function partsOf(fault, index) {
  const list = (title, lines) => element('div', '', element('h3', '', title),
                                         element('ul', '', ...lines.map(line => element('li', '', line))));
  const parts = [element('p', 'muted', factsOf(fault, index).join(' \u00b7 '))];
  if (fault.weak) parts.push(element('p', 'inherited', 'The evidence is weak: the error is near the limit.'));
  if (fault.path.length < 2 && (fault.op || fault.inputs.length || fault.weights.length)) parts.push(origin(fault));
  parts.push(element('div', 'beside', list('Measured', fault.measured),
                     fault.guesses.length ? list('Guessed', fault.guesses) : ''));
  if (fault.path.length > 1) {
    const side = isReferencePath(fault) ? ', in the reference' : '';
    parts.push(element('h3', '', `What it was computed from${side}`), drawPath(fault.path));
  }
  if (report.maps[index]?.rows) {
    parts.push(heatMaps(report.maps[index], tensors[fault.position]),
               element('p', 'muted', 'Each cell shows the worst of its elements. Magenta is NaN or infinity.'));
  }
  return parts;
}

function showFault(fault, index) {
  let title = index === 0 ? 'First fault: ' : 'Also suspect: ';
  if (report.independent) title = 'Fault: ';
  const folded = element('details', '',
                         element('summary', '', element('h2', '', title, code(fault.name), ` (${fault.pattern})`)));
  if (index < mostOpenFaults) {
    folded.open = true;
    folded.append(...partsOf(fault, index));
  } else {
    folded.addEventListener('toggle', () => folded.append(...partsOf(fault, index)), {once: true});
  }
  byId('suspects').append(element('section', 'suspect', folded));
}
