// Each tensor's error beside the expected noise, on a log scale.

import {byId, clamp, colour, element, hover, keepDrawn, share} from './elements.js';
import {figure, mostOpenFaults, report, tensors} from './report.js';

const margin = {left: 44, right: 8, top: 8, bottom: 22};
const mostTicks = 10;

/** The powers of ten between which all errors lie. */
function errorRange() {
  const values = tensors.flatMap(tensor => [tensor.error, tensor.expected]).filter(value => value > 0);
  if (values.length === 0) return {low: -8, high: 0};
  const least = values.reduce((a, b) => Math.min(a, b));
  const most = values.reduce((a, b) => Math.max(a, b));
  return {low: Math.floor(Math.log10(least)), high: Math.floor(Math.log10(most)) + 1};
}

/** Clears the canvas, and gives its pen and its scales. */
function startPlot(canvas, {low, high}) {
  canvas.width = canvas.clientWidth * devicePixelRatio;
  canvas.height = canvas.clientHeight * devicePixelRatio;
  const pen = canvas.getContext('2d');
  pen.scale(devicePixelRatio, devicePixelRatio);
  pen.font = '11px system-ui, sans-serif';
  const width = canvas.clientWidth - margin.left - margin.right;
  const height = canvas.clientHeight - margin.top - margin.bottom;
  const step = width / tensors.length;
  const x = position => margin.left + position * step;
  const y = value => margin.top + height * (value > 0 ? (high - Math.log10(value)) / (high - low) : 1);
  return {pen, width, height, step, x, y};
}

function drawNoise({pen, x, y}) {
  pen.fillStyle = colour('band');
  pen.beginPath();
  pen.moveTo(x(0), y(0));
  for (const [position, tensor] of tensors.entries()) {
    pen.lineTo(x(position), y(tensor.expected));
    pen.lineTo(x(position + 1), y(tensor.expected));
  }
  pen.lineTo(x(tensors.length), y(0));
  pen.fill();
}

function drawAxes({pen, width, height, x, y}, {low, high}) {
  for (let power = low; power <= high; power += Math.ceil((high - low) / mostTicks)) {
    pen.fillStyle = colour('line');
    pen.fillRect(margin.left, y(10 ** power), width, 1);
    pen.fillStyle = colour('muted');
    pen.fillText(power === 0 ? '1' : `1e${power}`, 4, y(10 ** power) + 4);
  }
  pen.textAlign = 'center';
  const unit = 10 ** Math.floor(Math.log10(tensors.length / 8 + 1));
  const tick = [1, 2, 5, 10].map(factor => factor * unit).find(each => tensors.length / each <= mostTicks);
  const baseline = margin.top + height + margin.bottom - 5;
  for (let number = tick; number < tensors.length; number += tick) pen.fillText(number, x(number - 0.5), baseline);
}

/** An error that is not a number goes on top. */
function drawErrors({pen, height, step, x, y}, status) {
  pen.fillStyle = colour(status);
  const radius = status === 'fault' ? 5 : clamp(step / 2.5, 1.2, 3);
  const hasLine = status === 'fault' && report.faults.length <= mostOpenFaults;
  for (const [position, tensor] of tensors.entries()) {
    if (tensor.status !== status) continue;
    pen.beginPath();
    pen.arc(x(position + 0.5), tensor.error === null ? margin.top : y(tensor.error), radius, 0, 2 * Math.PI);
    pen.fill();
    if (hasLine) pen.fillRect(x(position + 0.5) - 0.5, margin.top, 1, height);
  }
}

function positionOf(event) {
  const width = event.target.clientWidth;
  const along = (share(event)[0] * width - margin.left) / (width - margin.left - margin.right);
  return clamp(Math.floor(along * tensors.length), 0, tensors.length - 1);
}

function errorText(tensor) {
  const figures = `error ${figure(tensor.error)}, expected ${figure(tensor.expected)}, limit ${figure(tensor.limit)}`;
  const allowances = tensor.allowances.length ? ` (${tensor.allowances.join(', ')})` : '';
  return `${tensor.name}\n${tensor.status}: ${figures}${allowances}`;
}

/** A click calls `reveal` with the tensor's position. */
export function showChart(reveal) {
  const canvas = byId('chart');
  const range = errorRange();
  keepDrawn(() => {
    const plot = startPlot(canvas, range);
    drawNoise(plot);
    drawAxes(plot, range);
    // Faults are drawn last, so that no crowd hides them.
    for (const status of ['ok', 'diverged', 'inherited', 'fault']) drawErrors(plot, status);
  });
  hover(canvas, event => errorText(tensors[positionOf(event)]));
  canvas.addEventListener('click', event => reveal(positionOf(event)));
  for (const status of new Set(tensors.map(tensor => tensor.status))) {
    if (status !== 'unchecked') byId('legend').append(element('span', status, `\u25cf ${status}`));
  }
}
