/// What made the faulty tensor, and from what.
function origin(fault) {
  const listed = names => names.flatMap((name, i) => i ? [', ', code(name)] : [code(name)]);
  const unseen = fault.path.filter(node => node.position === null).length;
  return element('p', '', isReferencePath(fault) ? 'In the reference, computed' : 'Computed',
                 ...(fault.op ? [' by ', code(fault.op)] : []),
                 ...(fault.inputs.length ? [' from ', ...listed(fault.inputs)] : []),
                 ...(fault.weights.length ? [' with ', ...listed(fault.weights.map(weightText))] : []), '.',
                 unseen ? ` The fault may also lie in ${counted(unseen, 'tensor')} before it that ${unseen === 1 ? 'was' : 'were'} not compared.` : '');
}

function showVerdict() {
  const header = byId('verdict'), fault = report.first_fault;
  const passed = tensors.filter(tensor => tensor.status === 'ok').length;
  header.className = !report.ok ? 'failed' : report.verdict === 'undecided' ? 'undecided' : '';
  if (fault) {
    header.append(element('h1', '', element('span', 'fault', 'Fault'), ' at ', code(fault.name),
                          fault.rank === null ? '' : ` on rank ${fault.rank}`),
                  element('p', '', element('b', '', fault.pattern + ': '), fault.measured[0] ?? ''));
    if (fault.op || fault.inputs.length || fault.weights.length) header.append(origin(fault));
  } else {
    const undecided = report.verdict === 'undecided';
    let title = undecided ? 'Undecided' : 'No fault';
    if (report.incomplete) title = 'No fault, as far as an incomplete trace goes';
    if (!report.ok && !(undecided && report.require_decided)) title = 'Missing tensors or rows fail --strict';
    let outcome = undecided ? `without a proven fault. To settle it, ${report.to_settle}.` : 'within rounding.';
    if (report.exact) outcome = 'equal.';
    header.append(element('h1', '', title), element('p', '', `${passed} of ${counted(tensors.length, noun)} ${outcome}`));
  }
  const {median, worst, worst_name: blindest} = report.sensitivity;
  if (worst) {
    header.append(element('p', 'muted', `${fault && !report.independent ? 'Up to the fault, a' : 'A'} relative error of ` +
                                        `${figure(median)} would show in a typical ${noun}, and of ${figure(worst)} in `,
                          code(blindest), '.'));
  }
  if (report.checked_share !== null) {
    header.append(element('p', 'muted', `Checked ${Math.floor(100 * report.checked_share)}% of the reference's operations.`));
  }
  header.append(element('p', 'muted', 'Reference ', code(report.reference), ', run ', code(report.run)));
  document.title = `${fault ? 'Fault at ' + fault.name : header.firstChild.textContent} - kernelscope diff`;
}

function showNotes() {
  const list = element('ul');
  for (const warning of report.warnings) list.append(element('li', '', element('b', '', 'Warning: '), warning));
  for (const note of report.notes) list.append(element('li', '', ...(note.name ? [code(note.name), ': '] : []), note.text));
  for (const [title, names] of [['Only in the reference', report.only_in_reference], ['Only in the run', report.only_in_run],
                                ['Compared in only some rows', report.partly_compared]]) {
    const summary = element('summary', '', `${title} (${names.length}): `, code(names[0] ?? ''), names.length > 1 ? ', ...' : '');
    if (names.length) list.append(element('li', '', element('details', '', summary, code(names.join(', ')))));
  }
  byId('notes').append(list);
  byId('notes').hidden = !list.firstChild;
  // Only a warning, such as of lost tensors, comes before a fault.
  if (report.first_fault && !report.warnings.length) byId('suspects').after(byId('notes'));
}
