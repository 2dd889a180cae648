// The head of the page, and its notes.

import {byId, code, element} from './elements.js';
import {
  counted,
  countWithStatus,
  figure,
  hasOrigin,
  isReferencePath,
  noun,
  report,
  tensors,
  weightText,
} from './report.js';

const listed = names => names.flatMap(name => [', ', code(name)]).slice(1);

/** What made the faulty tensor, and from what. */
export function originOf(fault) {
  const sentence = element('p', '', isReferencePath(fault) ? 'In the reference, computed' : 'Computed');
  if (fault.op) sentence.append(' by ', code(fault.op));
  if (fault.inputs.length) sentence.append(' from ', ...listed(fault.inputs));
  if (fault.weights.length) sentence.append(' with ', ...listed(fault.weights.map(weightText)));
  sentence.append('.');
  const unseen = fault.path.filter(node => node.position === null).length;
  if (unseen) {
    const verb = unseen === 1 ? 'was' : 'were';
    sentence.append(` The fault may also lie in ${counted(unseen, 'tensor')} before it that ${verb} not compared.`);
  }
  return sentence;
}

function faultHeadline(fault) {
  const title = element('h1', '', element('span', 'fault', 'Fault'), ' at ', code(fault.name));
  if (fault.rank !== null) title.append(` on rank ${fault.rank}`);
  const pattern = element('p', '', element('b', '', `${fault.pattern}: `), fault.measured[0] ?? '');
  return hasOrigin(fault) ? [title, pattern, originOf(fault)] : [title, pattern];
}

const isUndecided = report.verdict === 'undecided';

function titleWithoutFault() {
  if (!report.ok && !(isUndecided && report.require_decided)) return 'Missing tensors or rows fail --strict';
  if (report.incomplete) return 'No fault, as far as an incomplete trace goes';
  return isUndecided ? 'Undecided' : 'No fault';
}

function outcomeWithoutFault() {
  const passed = `${countWithStatus('ok')} of ${counted(tensors.length, noun)}`;
  if (report.exact) return `${passed} equal.`;
  if (isUndecided) return `${passed} without a proven fault. To settle it, ${report.to_settle}.`;
  return `${passed} within rounding.`;
}

function sensitivityLine({median, worst, worst_name: leastSensitive}) {
  const start = report.first_fault && !report.independent ? 'Up to the fault, a' : 'A';
  const typical = `${start} relative error of ${figure(median)} would show in a typical ${noun}`;
  return element('p', 'muted', `${typical}, and of ${figure(worst)} in `, code(leastSensitive), '.');
}

export function showVerdict() {
  const header = byId('verdict');
  const fault = report.first_fault;
  header.classList.toggle('failed', !report.ok);
  header.classList.toggle('undecided', report.ok && isUndecided);
  if (fault) {
    header.append(...faultHeadline(fault));
  } else {
    header.append(element('h1', '', titleWithoutFault()), element('p', '', outcomeWithoutFault()));
  }
  if (report.sensitivity.worst) header.append(sensitivityLine(report.sensitivity));
  if (report.checked_share !== null) {
    const percent = Math.floor(100 * report.checked_share);
    header.append(element('p', 'muted', `Checked ${percent}% of the reference's operations.`));
  }
  header.append(element('p', 'muted', 'Reference ', code(report.reference), ', run ', code(report.run)));
  const title = fault ? `Fault at ${fault.name}` : titleWithoutFault();
  document.title = `${title} - kernelscope diff`;
}

function foldedNames(title, names) {
  const summary = element('summary', '', `${title} (${names.length}): `, code(names[0]));
  if (names.length > 1) summary.append(', ...');
  return element('details', '', summary, code(names.join(', ')));
}

export function showNotes() {
  const list = element('ul');
  const add = (...parts) => list.append(element('li', '', ...parts));
  for (const warning of report.warnings) add(element('b', '', 'Warning: '), warning);
  for (const note of report.notes) add(...(note.name ? [code(note.name), ': '] : []), note.text);
  const gaps = {
    'Only in the reference': report.only_in_reference,
    'Only in the run': report.only_in_run,
    'Compared in only some rows': report.partly_compared,
  };
  for (const [title, names] of Object.entries(gaps)) {
    if (names.length) add(foldedNames(title, names));
  }
  byId('notes').append(list);
  byId('notes').hidden = !list.firstChild;
  // Only a warning, such as of lost tensors, comes before a fault.
  if (report.first_fault && !report.warnings.length) byId('suspects').after(byId('notes'));
}
