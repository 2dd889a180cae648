function showChart() {
  const canvas = byId('chart'), left = 44, right = 8, top = 8, bottom = 22;
  let least = Infinity, most = 0;
  for (const value of tensors.flatMap(tensor => [tensor.error, tensor.expected]).filter(value => value > 0)) {
    least = Math.min(least, value);
    most = Math.max(most, value);
  }
  const low = most ? Math.floor(Math.log10(least)) : -8, high = most ? Math.floor(Math.log10(most)) + 1 : 0;
  redraws.push(() => {
    const width = canvas.clientWidth, height = canvas.clientHeight, step = (width - left - right) / tensors.length;
    canvas.width = width * devicePixelRatio;
    canvas.height = height * devicePixelRatio;
    const pen = canvas.getContext('2d');
    pen.scale(devicePixelRatio, devicePixelRatio);
    const x = position => left + position * step;
    const y = value => top + (height - top - bottom) * (value > 0 ? (high - Math.log10(value)) / (high - low) : 1);
    pen.fillStyle = colour('band');
    pen.beginPath();
    pen.moveTo(left, y(0));
    tensors.forEach((tensor, i) => [i, i + 1].forEach(edge => pen.lineTo(x(edge), y(tensor.expected))));
    pen.lineTo(x(tensors.length), y(0));
    pen.fill();
    pen.font = '11px system-ui, sans-serif';
    for (let power = low; power <= high; power += Math.ceil((high - low) / 10)) {
      pen.fillStyle = colour('line');
      pen.fillRect(left, y(10 ** power), width - left - right, 1);
      pen.fillStyle = colour('muted');
      pen.fillText(power === 0 ? '1' : '1e' + power, 4, y(10 ** power) + 4);
    }
    pen.textAlign = 'center';
    const tick = [1, 2, 5, 10].map(n => n * 10 ** Math.floor(Math.log10(tensors.length / 8 + 1)))
        .find(n => tensors.length / n <= 10);
    for (let n = tick; n < tensors.length; n += tick) pen.fillText(n, x(n - 0.5), height - 5);
    // Faults are drawn last, so that no crowd hides them. An error that is not a number goes on top.
    for (const status of ['ok', 'diverged', 'inherited', 'fault']) {
      pen.fillStyle = colour(status);
      const radius = status === 'fault' ? 5 : Math.min(Math.max(step / 2.5, 1.2), 3);
      tensors.forEach((tensor, i) => {
        if (tensor.status !== status) return;
        pen.beginPath();
        pen.arc(x(i + 0.5), tensor.error === null ? top : y(tensor.error), radius, 0, 2 * Math.PI);
        pen.fill();
        if (status === 'fault' && report.faults.length <= mostOpenFaults) {
          pen.fillRect(x(i + 0.5) - 0.5, top, 1, height - top - bottom);
        }
      });
    }
  });
  const positionOf = event => {
    const along = (share(event)[0] * canvas.clientWidth - left) / (canvas.clientWidth - left - right);
    return Math.min(Math.max(Math.floor(along * tensors.length), 0), tensors.length - 1);
  };
  hover(canvas, event => {
    const tensor = tensors[positionOf(event)];
    return `${tensor.name}\n${tensor.status}: error ${figure(tensor.error)}, expected ${figure(tensor.expected)}, ` +
           `limit ${figure(tensor.limit)}${tensor.allowances.length ? ` (${tensor.allowances.join(', ')})` : ''}`;
  });
  canvas.addEventListener('click', event => table.reveal(positionOf(event)));
  for (const status of new Set(tensors.map(tensor => tensor.status))) {
    if (status !== 'unchecked') byId('legend').append(element('span', status, '\u25cf ' + status));
  }
}
