// What every part draws with. Names reach the page only as text nodes.

export const byId = id => document.getElementById(id);
export const colour = name => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim();
export const clamp = (value, least, most) => Math.min(Math.max(value, least), most);

export function element(tag, className, ...children) {
  const made = document.createElement(tag);
  if (className) made.className = className;
  made.append(...children);
  return made;
}

export const code = text => element('code', '', text);

/** A canvas is drawn now, and again when the window's size or the colours change. */
export function keepDrawn(draw) {
  draw();
  addEventListener('resize', draw);
  matchMedia('(prefers-color-scheme: dark)').addEventListener('change', draw);
}

export function hover(target, describe) {
  const tip = byId('tip');
  target.addEventListener('mousemove', event => {
    tip.textContent = describe(event);
    tip.hidden = false;
    tip.style.left = `${Math.max(0, Math.min(event.clientX + 14, innerWidth - tip.offsetWidth - 20))}px`;
    tip.style.top = `${Math.min(event.clientY + 14, innerHeight - tip.offsetHeight - 4)}px`;
  });
  target.addEventListener('mouseleave', () => {
    tip.hidden = true;
  });
}

/** Where an event lies in its target, from 0 to just under 1 along each side. */
export function share(event) {
  const box = event.target.getBoundingClientRect();
  const within = part => clamp(part, 0, 1 - 1e-9);
  return [within((event.clientX - box.left) / box.width), within((event.clientY - box.top) / box.height)];
}

/** As page.css has it. */
export const rowHeight = 24;

/** A line of a table. A cell that is cut short shows its whole text on hover. */
export function row(className, cells) {
  const cell = text => Object.assign(element('span', '', text), {title: text, role: 'cell'});
  return Object.assign(element('div', className, ...cells.map(cell)), {role: 'row'});
}
