// A canvas with axes. It draws only when asked, so an open console uses next to no processor.

import { h } from "./dom.js";
import { number } from "./format.js";

const style = getComputedStyle(document.documentElement);
const colours = new Map();
export function colour(name) {
  if (!colours.has(name)) colours.set(name, style.getPropertyValue(`--${name}`).trim());
  return colours.get(name);
}

/** An axis: `from` and `to` are at its two ends, and `unit` labels one `per` of them. */
export const alongAxis = (from, to, scale) =>
  scale?.mm_per_row ? { from, to, per: 1000 / scale.mm_per_row, unit: "m" } : { from, to, per: 1, unit: "row" };
export const acrossAxis = (from, to, scale) =>
  scale?.mm_per_col ? { from, to, per: 1 / scale.mm_per_col, unit: "mm" } : { from, to, per: 1, unit: "px" };

export class Plot {
  canvas = h("canvas");
  note = h("div.note");
  element = h("div.stage", this.canvas, this.note);
  context = this.canvas.getContext("2d");
  #queued = false;

  /** Subclasses give `paint()`, which calls `frame` first. */
  constructor(label) {
    this.canvas.role = "img";
    this.canvas.ariaLabel = label;
    new ResizeObserver(() => this.redraw()).observe(this.element);
  }

  redraw() {
    if (this.#queued) return;
    this.#queued = true;
    requestAnimationFrame(() => {
      this.#queued = false;
      if (this.#clear()) {
        this.context.save();
        this.paint();
        this.context.restore();
      }
    });
  }

  x(value) { return this.left + ((value - this.xAxis.from) / (this.xAxis.to - this.xAxis.from)) * this.width; }
  y(value) { return this.top + ((value - this.yAxis.from) / (this.yAxis.to - this.yAxis.from)) * this.height; }

  /** Draws the ground and the axes, and clips to the inside of them. */
  frame(xAxis, yAxis, ground = "well") {
    Object.assign(this, { xAxis, yAxis });
    const { context, left, top, width, height, rem } = this;
    context.fillStyle = colour(ground);
    context.fillRect(left, top, width, height);
    for (const [value, label] of ticks(xAxis, width / (7 * rem))) {
      const x = Math.round(this.x(value));
      this.box(x, top, 1, height + 0.3 * rem, "line");
      if (x < left + width - 3.2 * rem) this.text(label, x, top + height + 0.95 * rem, "center");
    }
    for (const [value, label] of ticks(yAxis, height / (2.4 * rem))) {
      const y = Math.round(this.y(value));
      this.box(left - 0.3 * rem, y, width + 0.3 * rem, 1, "line");
      this.text(value === yAxis.from ? `${label} ${yAxis.unit}` : label, left - 0.5 * rem, y, "right");
    }
    this.text(xAxis.unit, left + width, top + height + 0.95 * rem, "right");
    context.beginPath();
    context.rect(left, top, width, height);
    context.clip();
  }

  box(x, y, width, height, fill) {
    this.context.fillStyle = colour(fill);
    this.context.fillRect(x, y, width, height);
  }

  text(text, x, y, align, fill = "muted") {
    this.context.textAlign = align;
    this.context.fillStyle = colour(fill);
    this.context.fillText(text, x, y);
  }

  /** Text on a dark plate, kept inside the plot. */
  label(text, x, y, fill) {
    const half = this.context.measureText(text).width / 2 + 0.4 * this.rem;
    x = Math.max(this.left + half, Math.min(this.left + this.width - half, x));
    y = Math.max(this.top + 0.7 * this.rem, Math.min(this.top + this.height - 0.7 * this.rem, y));
    this.box(x - half, y - 0.65 * this.rem, 2 * half, 1.3 * this.rem, "page");
    this.text(text, x, y, "center", fill);
  }

  /** Steel that nobody has looked at. However short it is, it stays wide enough to see. */
  hatch(x0, x1) {
    const { context, left, top, width, height } = this;
    const spare = Math.max(0, 0.45 * this.rem - Math.abs(x1 - x0)) / 2;
    const from = Math.max(Math.min(x0, x1) - spare, left - 2);
    const to = Math.min(Math.max(x0, x1) + spare, left + width + 2);
    if (to <= from) return;
    context.fillStyle = this.stripes ??= stripes(context);
    context.fillRect(from, top, to - from, height);
    for (const x of [from, to - 2]) this.box(x, top, 2, height, "gap");
  }

  #clear() {
    const { canvas, context } = this;
    const { clientWidth, clientHeight } = this.element;
    const [width, height] = [clientWidth, clientHeight].map((size) => Math.round(size * devicePixelRatio));
    if (canvas.width !== width || canvas.height !== height) Object.assign(canvas, { width, height });
    const rem = parseFloat(style.fontSize);
    Object.assign(this, { rem, left: Math.round(3.4 * rem), top: Math.round(0.5 * rem) });
    Object.assign(this, { width: clientWidth - this.left, height: Math.round(clientHeight - 2 * rem) });
    context.setTransform(devicePixelRatio, 0, 0, devicePixelRatio, 0, 0);
    context.clearRect(0, 0, clientWidth, clientHeight);
    context.font = `500 ${0.85 * rem}px ${style.fontFamily}`;
    context.textBaseline = "middle";
    return this.width > 0 && this.height > 0;
  }
}

function* ticks({ from, to, per }, most) {
  const [low, high] = [Math.min(from, to) / per, Math.max(from, to) / per];
  const rough = (high - low) / Math.max(2, most);
  if (!(rough > 0)) return;
  const decade = 10 ** Math.floor(Math.log10(rough));
  const step = decade * [1, 2, 5, 10].find((factor) => factor * decade >= rough * 0.999);
  const digits = Math.max(0, -Math.floor(Math.log10(step) + 1e-9));
  for (let n = Math.max(0, Math.ceil(low / step)); n * step <= high; n++) yield [n * step * per, number(n * step, digits)];
}

function stripes(context) {
  const pen = new OffscreenCanvas(12, 12).getContext("2d");
  pen.fillStyle = "#2c1740";
  pen.fillRect(0, 0, 12, 12);
  pen.strokeStyle = colour("gap");
  pen.lineWidth = 2.5;
  pen.stroke(new Path2D("M-3 3L3-3M-3 15L15-3M9 15L15 9"));
  return context.createPattern(pen.canvas, "repeat");
}
