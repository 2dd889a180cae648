// The reference, the run and their error side by side. A shade is the name of a colour and its opacity.

import {colour, element, hover, keepDrawn, share} from './elements.js';
import {figure} from './report.js';

/** Outliers would leave everything else blank, so the colours end at this quantile. */
const fullColourAt = 0.98;

function unravel(flat, shape) {
  const index = [];
  let rest = flat;
  for (const length of [...shape].reverse()) {
    index.unshift(rest % length);
    rest = Math.floor(rest / length);
  }
  return index;
}

function valueScale(values) {
  const sizes = values
    .map(Math.abs)
    .filter(Number.isFinite)
    .sort((a, b) => a - b);
  const range = sizes[Math.floor(sizes.length * fullColourAt)] || sizes.at(-1) || 1;
  return {
    legend: `blue -${figure(range)}, amber +${figure(range)}`,
    shade: value => [value < 0 ? 'ok' : 'inherited', Math.min(Math.abs(value) / range, 1)],
  };
}

function errorScale(errors, expected) {
  const worst = errors.filter(Number.isFinite).reduce((a, b) => Math.max(a, b), 0);
  const quiet = Math.min(expected || Infinity, worst / 10) || 1;
  return {
    legend: `${figure(quiet)} to ${figure(worst)}, log scale`,
    shade: value => ['fault', value > quiet ? (Math.log(value / quiet) / Math.log(worst / quiet)) ** 2 : 0],
  };
}

function paintCells(canvas, map, values, scale) {
  canvas.width = map.columns;
  canvas.height = map.rows;
  const pen = canvas.getContext('2d');
  const colours = Object.fromEntries(['ok', 'inherited', 'fault', 'nonfinite'].map(name => [name, colour(name)]));
  for (const [cell, value] of values.entries()) {
    const [name, opacity] = Number.isFinite(value) ? scale.shade(value) : ['nonfinite', 1];
    pen.fillStyle = colours[name];
    pen.globalAlpha = opacity;
    pen.fillRect(cell % map.columns, Math.floor(cell / map.columns), 1, 1);
  }
}

export function heatMaps(map, tensor) {
  const sides = ['reference', 'run', 'error'];
  const texts = Object.fromEntries(sides.map(side => [side, map[side].split(' ')]));
  const ofValues = valueScale(texts.reference.map(Number));
  const ofErrors = errorScale(texts.error.map(Number), tensor.expected);

  function cellText(event) {
    const [across, down] = share(event);
    const cell = Math.floor(down * map.rows) * map.columns + Math.floor(across * map.columns);
    const lines = sides.map(side => `${side.padEnd('reference'.length)} ${texts[side][cell]}`);
    return [`[${unravel(map.element[cell], tensor.shape).join(', ')}]`, ...lines].join('\n');
  }

  function picture(side) {
    const canvas = element('canvas');
    const scale = side === 'error' ? ofErrors : ofValues;
    keepDrawn(() => paintCells(canvas, map, texts[side].map(Number), scale));
    hover(canvas, cellText);
    return element('figure', '', element('figcaption', '', side, element('span', '', scale.legend)), canvas);
  }

  return element('div', 'beside', ...sides.map(picture));
}
