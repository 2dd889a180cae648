// A section for each fault.

import {byId, code, element} from './elements.js';
import {heatMaps} from './heat_maps.js';
import {drawPath} from './path.js';
import {
  counted,
  countWithStatus,
  figure,
  hasOrigin,
  isReferencePath,
  mostOpenFaults,
  noun,
  report,
  shapeOf,
  tensors,
} from './report.js';
import {originOf} from './verdict.js';

function linkToFault(fault, index) {
  const link = Object.assign(element('a', '', code(fault.name)), {href: '#'});
  link.addEventListener('click', event => {
    event.preventDefault();
    const section = byId('suspects').children[index];
    section.firstChild.open = true;
    section.scrollIntoView();
  });
  return element('li', '', link, `: ${fault.pattern}`);
}

/** Where every tensor is judged on its own, no fault matters more than another, so all are named at the top. */
export function listFaults() {
  if (!report.independent || report.faults.length < 2) return;
  const wrong = countWithStatus('fault');
  byId('wrong').append(
    element('h2', '', `${wrong} of ${counted(tensors.length, noun)} ${wrong === 1 ? 'is' : 'are'} wrong`),
    element('p', 'muted', 'Each was judged on its own, so none inherits its error from another.'),
    element('ul', '', ...report.faults.map(linkToFault)),
  );
  byId('wrong').hidden = false;
}

function lastGoodText(fault) {
  if (fault.last_good === null) return 'no tensor before it is right, so the inputs may differ';
  return `last good tensor: ${fault.last_good}`;
}

function factsOf(fault, index) {
  const tensor = tensors[fault.position];
  const facts = [shapeOf(tensor), `${noun} ${fault.position + 1} of ${tensors.length}`];
  if (fault.source) facts.push(`traced at ${fault.source}`);
  if (!['name', 'none'].includes(tensor.paired_by))
    facts.push(`paired with ${tensor.reference_name} by ${tensor.paired_by}`);
  if (fault.error > fault.expected && fault.expected)
    facts.push(`error ${figure(fault.error)}, expected ${figure(fault.expected)}`);
  if (index === 0 && tensors.length > 1 && !report.independent) facts.push(lastGoodText(fault));
  if (fault.inherited) facts.push(`inherited by ${counted(fault.inherited, 'later tensor')}`);
  return facts;
}

function titledList(title, lines) {
  const items = lines.map(line => element('li', '', line));
  return element('div', '', element('h3', '', title), element('ul', '', ...items));
}

function partsOf(fault, index) {
  const parts = [element('p', 'muted', factsOf(fault, index).join(' \u00b7 '))];
  if (fault.weak) parts.push(element('p', 'inherited', 'The evidence is weak: the error is near the limit.'));
  if (fault.path.length < 2 && hasOrigin(fault)) parts.push(originOf(fault));
  const findings = element('div', 'beside', titledList('Measured', fault.measured));
  if (fault.guesses.length) findings.append(titledList('Guessed', fault.guesses));
  parts.push(findings);
  if (fault.path.length > 1) {
    const side = isReferencePath(fault) ? ', in the reference' : '';
    parts.push(element('h3', '', `What it was computed from${side}`), drawPath(fault.path));
  }
  if (report.maps[index]?.rows) {
    parts.push(
      heatMaps(report.maps[index], tensors[fault.position]),
      element('p', 'muted', 'Each cell shows the worst of its elements. Magenta is NaN or infinity.'),
    );
  }
  return parts;
}

export function showFault(fault, index) {
  let title = index === 0 ? 'First fault: ' : 'Also suspect: ';
  if (report.independent) title = 'Fault: ';
  const heading = element('h2', '', title, code(fault.name), ` (${fault.pattern})`);
  const folded = element('details', '', element('summary', '', heading));
  if (index < mostOpenFaults) {
    folded.open = true;
    folded.append(...partsOf(fault, index));
  } else {
    folded.addEventListener('toggle', () => folded.append(...partsOf(fault, index)), {once: true});
  }
  byId('suspects').append(element('section', 'suspect', folded));
}
