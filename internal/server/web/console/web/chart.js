// @ts-check

import { h, svg, update } from './dom.js';
import { time } from './format.js';
import { dim } from './parts.js';

/** @import { Tone } from './parts.js' */
/** @typedef {{name: string, tone: Tone, values: (number | null)[]}} Series */
/** @typedef {{times: number[], from: number, to: number, series: Series[]}} Plot */

const height = 190, left = 60, right = 18, top = 8, bottom = 28, gridLines = 4;

/**
 * Rounds up to 1, 2 or 5 times a power of ten.
 * @type {(n: number) => number}
 */
function roundUp(n) {
  const power = 10 ** Math.floor(Math.log10(n));
  return power * ([1, 2, 5].find(factor => factor * power >= n) ?? 10);
}

/**
 * Makes a line chart. Its legend has the latest values, or those under the pointer or the arrow keys.
 * @param {string} title
 * @param {(value: number) => string} format
 * @returns {{element: HTMLElement, draw: (plot: Plot) => void}}
 */
export function chart(title, format) {
  const legend = h('div', { class: 'legend' });
  const canvas = svg('svg', { role: 'img', tabindex: 0, 'aria-label': `${title}. The arrow keys step through its values.` });
  /** @type {Plot} */
  let plot = { times: [], from: 0, to: 1, series: [] };
  /** @type {number | undefined} */
  let picked;
  /** @type {(at: number) => number} */
  const x = at => left + (canvas.clientWidth - left - right) * Math.max(at - plot.from, 0) / (plot.to - plot.from);

  function render() {
    const { times, from, to, series } = plot, width = canvas.clientWidth;
    if (!width || !series.length) return;
    const step = roundUp((Math.max(...series.flatMap(s => s.values.map(v => v ?? 0))) || gridLines) / gridLines);
    /** @type {(value: number) => number} */
    const y = value => height - bottom - (height - top - bottom) * value / (step * gridLines);
    const index = picked === undefined ? times.length - 1 : Math.min(picked, times.length - 1);
    const tickMs = (to - from) / (width < 480 ? 2.5 : 5);
    const ticks = Array.from({ length: 6 }, (_, i) => (Math.ceil(from / tickMs) + i) * tickMs).filter(at => at <= to);

    update(legend, picked !== undefined && index >= 0 && dim(time(times[index]).slice(11, 19)), ...series.map(({ name, tone, values }) => {
      const value = values[index] ?? null;
      return h('span', {}, h('i', { class: tone }), `${name} `, h('b', {}, value === null ? '–' : format(value)));
    }));
    update(canvas,
      ...Array.from({ length: gridLines + 1 }, (_, i) => svg('g', {},
        svg('line', { x1: left, x2: width - right, y1: y(i * step), y2: y(i * step) }),
        svg('text', { x: left - 8, y: y(i * step) + 4, 'text-anchor': 'end' }, format(i * step)))),
      ...ticks.map(at => svg('text', { x: x(at), y: height - 10, 'text-anchor': 'middle' }, time(at).slice(11, at % 60_000 ? 19 : 16))),
      ...series.map(({ tone, values }) => {
        // A value that is missing breaks the line, and one that stands alone is a dot.
        const line = values.map((v, i) => v === null ? '' : `${(values[i - 1] ?? null) === null ? 'M' : 'L'}${x(times[i])} ${y(v)}h0`).join('');
        const whole = line && !values.includes(null);
        return svg('g', { class: tone }, whole && svg('path', { class: 'area', d: `${line}V${y(0)}H${x(times[0])}Z` }), svg('path', { d: line }));
      }),
      picked !== undefined && index >= 0 && svg('line', { class: 'cursor', x1: x(times[index]), x2: x(times[index]), y1: top, y2: y(0) }));
  }

  /** @type {(index: number | undefined) => void} */
  function pick(index) {
    picked = index;
    render();
  }
  canvas.addEventListener('pointermove', event => {
    const at = event.clientX - canvas.getBoundingClientRect().left;
    pick(Math.max(plot.times.findLastIndex(t => x(t) <= at + 2), 0));
  });
  canvas.addEventListener('keydown', ({ key }) => {
    const step = { ArrowLeft: -1, ArrowRight: 1 }[key], last = plot.times.length - 1;
    if (step) pick(Math.max(Math.min((picked ?? last) + step, last), 0));
  });
  for (const type of ['pointerleave', 'blur']) canvas.addEventListener(type, () => pick(undefined));
  new ResizeObserver(render).observe(canvas);

  return {
    element: h('section', { class: 'card chart' }, h('div', { class: 'heading' }, h('h2', {}, title), legend), canvas),
    draw(next) {
      plot = next;
      render();
    },
  };
}
