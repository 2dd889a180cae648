// The report's data, and the words for it.

export const report = JSON.parse(document.getElementById('report').textContent);
export const tensors = report.tensors;
export const noun = report.checked_share === null ? 'tensor' : 'step';

/** Later faults are folded, and drawn when they are opened. */
export const mostOpenFaults = 10;

export function figure(value) {
  if (value === null) return '-';
  if (value === 0) return '0';
  if (Math.abs(value) < 1e-3 || Math.abs(value) >= 1e4) return value.toExponential(1);
  return String(Number(value.toPrecision(3)));
}

export const counted = (count, word) => `${count} ${word}${count === 1 ? '' : 's'}`;
export const shapeOf = tensor => `[${tensor.shape.join(', ')}] ${tensor.run_dtype}`;
export const countWithStatus = status => tensors.filter(tensor => tensor.status === status).length;
export const weightText = weight => weight.replace(/=([^=]*)$/, ' ($1)');
export const hasOrigin = fault => Boolean(fault.op || fault.inputs.length || fault.weights.length);

/** A run without edges of its own is drawn with the reference's. */
export const isReferencePath = fault =>
  fault.path[0]?.name === fault.reference_name && fault.name !== fault.reference_name;
