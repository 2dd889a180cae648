function unravel(flat, shape) {
  return [...shape].reverse().map(length => {
    const index = flat % length;
    flat = Math.floor(flat / length);
    return index;
  }).reverse();
}

function heatMaps(map, tensor) {
  const texts = Object.fromEntries(['reference', 'run', 'error'].map(side => [side, map[side].split(' ')]));
  const sizes = texts.reference.map(Number).map(Math.abs).filter(Number.isFinite).sort((a, b) => a - b);
  // Outliers would leave everything else blank, so the colours end at the 98th percentile.
  const range = sizes[Math.floor(sizes.length * 0.98)] || sizes.at(-1) || 1;
  const worst = texts.error.map(Number).filter(Number.isFinite).reduce((a, b) => Math.max(a, b), 0);
  const quiet = Math.min(tensor.expected || Infinity, worst / 10) || 1;
  const signed = value => [value < 0 ? 'ok' : 'inherited', Math.min(Math.abs(value) / range, 1)];
  const logarithmic = value => ['fault', value > quiet ? (Math.log(value / quiet) / Math.log(worst / quiet)) ** 2 : 0];
  return element('div', 'beside', ...Object.keys(texts).map(side => {
    const canvas = element('canvas');
    redraws.push(() => {
      [canvas.width, canvas.height] = [map.columns, map.rows];
      const pen = canvas.getContext('2d');
      const colours = Object.fromEntries(['ok', 'inherited', 'fault', 'nonfinite'].map(name => [name, colour(name)]));
      texts[side].map(Number).forEach((value, cell) => {
        const [name, strength] = !Number.isFinite(value) ? ['nonfinite', 1] : (side === 'error' ? logarithmic : signed)(value);
        pen.fillStyle = colours[name];
        pen.globalAlpha = strength;
        pen.fillRect(cell % map.columns, Math.floor(cell / map.columns), 1, 1);
      });
    });
    hover(canvas, event => {
      const [across, down] = share(event);
      const cell = Math.floor(down * map.rows) * map.columns + Math.floor(across * map.columns);
      return `[${unravel(map.element[cell], tensor.shape).join(', ')}]\nreference ${texts.reference[cell]}\n` +
             `run       ${texts.run[cell]}\nerror     ${texts.error[cell]}`;
    });
    const scale = side === 'error' ? `${figure(quiet)} to ${figure(worst)}, log scale`
                                   : `blue -${figure(range)}, amber +${figure(range)}`;
    return element('figure', '', element('figcaption', '', side, element('span', '', scale)), canvas);
  }));
}
