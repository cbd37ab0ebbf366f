// The coil map: along the strip to the right, across it downwards.

import { choice, h, key } from "./dom.js";
import { SEVERITIES, number, words } from "./format.js";
import { Plot, acrossAxis, alongAxis, colour } from "./plot.js";

const MAX_MARKERS = 900; // of one severity; more are drawn as density
const CELL_PX = 3;
const MIN_SPAN_ROWS = 100;
const MAX_GAP_LABELS = 6;

export const legend = (...kinds) =>
  h("div.legend", kinds.map((kind) => h("span", key(kind), { gap: "not inspected", periodic: "roll mark" }[kind] ?? kind)));

/** Chooses a side of the strip, or null for both, and is the key to their marks. */
export const sideChoice = (onChange) => choice([[null, "Both"], ["top", "● Top"], ["bottom", "○ Bottom"]], null, onChange);

/** The totals of an open coil are stored once a second, so its last defect may lie beyond them. */
export const lengthOf = (coil, defects) => Math.max(coil.totals.rows_total, coil.ended ? 0 : defects.lastRow);

export function paintGaps(plot, gaps, xOf) {
  const inView = gaps
    .map(({ rows, cause }) => [...rows.map(xOf).sort((a, b) => a - b), cause])
    .filter(([x0, x1]) => x1 >= plot.left && x0 <= plot.left + plot.width)
    .sort((a, b) => a[0] - b[0]);
  const joined = [];
  for (const gap of inView) {
    const last = joined.at(-1);
    if (last && gap[0] - last[1] < 2) [last[1], last[2]] = [Math.max(last[1], gap[1]), gap[2] === last[2] ? gap[2] : "several"];
    else joined.push(gap);
  }
  for (const [x0, x1] of joined) plot.hatch(x0, x1);
  let clear = -Infinity;
  for (const [x0, x1, cause] of joined.length <= MAX_GAP_LABELS ? joined : []) {
    const x = (Math.max(x0, plot.left) + Math.min(x1, plot.left + plot.width)) / 2;
    if (x < clear) continue;
    plot.label(`Not inspected: ${words(cause)}`, x, plot.top + 0.9 * plot.rem, "gap");
    clear = x + 16 * plot.rem;
  }
}

export class CoilMap extends Plot {
  coil = null;
  defects = null;
  /** The indices of the defects to draw; null for all. */
  shown = null;
  selected = null;
  fromTail = false;
  /** The rows at its two ends, counted from whichever end of the coil it reads from. */
  span = [0, 1];
  onMove = () => {};

  constructor(onPick) {
    super("Coil map");
    this.onPick = onPick;
    this.canvas.addEventListener("click", (event) => this.dragged || this.#pick(event.offsetX, event.offsetY));
  }

  get length() { return lengthOf(this.coil, this.defects); }
  /** With room to show that an interrupted coil went on. */
  get extent() { return Math.max(MIN_SPAN_ROWS, this.length * (this.coil.totals.interrupted && !this.fromTail ? 1.04 : 1)); }

  position(row) { return this.fromTail ? this.length - row : row; }

  /** The indices of the defects in view. */
  visible() {
    const { defects, shown } = this;
    const [first, last] = this.span.map((position) => this.position(position)).sort((a, b) => a - b);
    const count = shown?.length ?? defects.count;
    const found = new Uint32Array(count);
    let n = 0;
    for (let k = 0; k < count; k++) {
      const i = shown ? shown[k] : k;
      if (defects.row1(i) >= first && defects.row0(i) <= last) found[n++] = i;
    }
    return found.subarray(0, n);
  }

  moveTo(first, rows) {
    rows = Math.min(this.extent, Math.max(MIN_SPAN_ROWS, rows));
    first = Math.max(0, Math.min(this.extent - rows, first));
    this.span = [first, first + rows];
    this.redraw();
    this.onMove();
  }

  fit() { this.moveTo(0, this.extent); }

  /** `at` is the place that stays still, as a share of the width. */
  zoom(factor, at = 0.5) {
    const rows = this.span[1] - this.span[0];
    const next = Math.max(MIN_SPAN_ROWS, rows / factor);
    this.moveTo(this.span[0] + at * (rows - next), next);
  }

  pan(share) {
    const rows = this.span[1] - this.span[0];
    this.moveTo(this.span[0] + share * rows, rows);
  }

  /** Lets the wheel, a drag and the keyboard move it. */
  makeMovable() {
    const { canvas } = this;
    canvas.tabIndex = 0;
    const onWheel = (event) => {
      event.preventDefault();
      if (Math.abs(event.deltaX) > Math.abs(event.deltaY)) this.pan(event.deltaX / this.width);
      else this.zoom(2 ** (-event.deltaY / (event.deltaMode ? 8 : 250)), (event.offsetX - this.left) / this.width);
    };
    canvas.addEventListener("wheel", onWheel, { passive: false });
    let grip;
    canvas.addEventListener("pointerdown", (event) => {
      canvas.setPointerCapture(event.pointerId);
      [grip, this.dragged] = [event.clientX, false];
    });
    canvas.addEventListener("pointermove", (event) => {
      if (!canvas.hasPointerCapture(event.pointerId) || !(this.dragged ||= Math.abs(event.clientX - grip) > 3)) return;
      this.pan((grip - event.clientX) / this.width);
      grip = event.clientX;
    });
    const keys = {
      ArrowLeft: () => this.pan(-0.2),
      ArrowRight: () => this.pan(0.2),
      "+": () => this.zoom(2),
      "-": () => this.zoom(0.5),
      0: () => this.fit(),
    };
    canvas.addEventListener("keydown", (event) => keys[event.key]?.());
  }

  paint() {
    if (!this.coil) return;
    const { coil, defects, length } = this;
    const xAxis = alongAxis(...this.span, coil.scale);
    this.frame(xAxis, acrossAxis(0, coil.totals.image_width_px || 1000, coil.scale), "steel");
    const slope = (this.fromTail ? -1 : 1) * (this.width / (xAxis.to - xAxis.from));
    const origin = this.x(this.position(0));
    this.xOf = (row) => origin + slope * row;
    // Before the head and after the last row, there is nothing that could be called clean.
    this.box(this.x(0), this.top, -this.width, this.height, "well");
    this.box(this.x(length), this.top, this.width, this.height, "well");
    for (const mark of coil.totals.roll_marks) this.#rollMark(mark);
    const groups = SEVERITIES.map(() => []);
    for (const i of this.visible()) groups[defects.severity(i)].push(i);
    groups.forEach((group, severity) => group.length > MAX_MARKERS && this.#density(group, severity));
    const unseen = coil.totals.interrupted ? [{ rows: [length, Infinity], cause: "interrupted" }] : [];
    const gaps = coil.gaps.map((gap) => (gap.open ? { ...gap, rows: [gap.rows[0], length] } : gap));
    paintGaps(this, [...gaps, ...unseen], this.xOf);
    // Over the gaps, since another of a line's cameras may have seen a defect there.
    groups.forEach((group, severity) => group.length <= MAX_MARKERS && this.#markers(group, severity));
    if (!coil.ended) this.box(this.xOf(length) - 1, this.top, 2, this.height, "accent");
    this.#selection();
  }

  /** Left, top, width and height on the canvas, cut to a little more than the plot. */
  #place(row0, row1, col0, col1) {
    const ends = [this.xOf(row0), this.xOf(row1)];
    const x0 = Math.max(Math.min(...ends), this.left - 50);
    return [x0, this.y(col0), Math.min(Math.max(...ends), this.left + this.width + 50) - x0, this.y(col1) - this.y(col0)];
  }

  #placeOf(i) {
    const { defects } = this;
    return this.#place(defects.row0(i), defects.row1(i), defects.col0(i), defects.col1(i));
  }

  #markers(indices, severity) {
    const { context } = this;
    const solidRadius = this.rem * [0.22, 0.25, 0.4][severity] * (indices.length > 200 ? 0.7 : 1);
    context.fillStyle = context.strokeStyle = colour(SEVERITIES[severity]);
    context.lineWidth = 1.5;
    for (const i of indices) {
      const hollow = this.defects.side(i) === "bottom";
      const radius = hollow ? solidRadius + 2.5 : solidRadius; // so that it rings a mark on the other side
      const [x, y, width, height] = this.#placeOf(i);
      const [cx, cy] = [x + width / 2, y + height / 2];
      if (Math.max(width, height) > 2 * radius) {
        context.globalAlpha = hollow ? 0 : 0.3;
        context.fillRect(x, y, width, height);
        context.globalAlpha = 1;
        context.strokeRect(x, y, width, height);
      }
      context.beginPath();
      if (severity === 0) context.arc(cx, cy, radius, 0, 2 * Math.PI);
      else if (severity === 1) context.rect(cx - radius, cy - radius, 2 * radius, 2 * radius);
      else for (const [dx, dy] of [[-1, 0], [0, -1], [1, 0], [0, 1]]) context.lineTo(cx + dx * radius, cy + dy * radius);
      context.closePath();
      if (hollow) context.stroke();
      else context.fill();
    }
  }

  /** Counts the defects over each cell, so the cost of drawing does not grow with their number. */
  #density(indices, severity) {
    const { defects, left, xOf } = this;
    const [columns, lines] = [Math.ceil(this.width / CELL_PX), Math.ceil(this.height / CELL_PX)];
    const linesPerCol = lines / this.yAxis.to;
    const counts = new Uint32Array(columns * lines);
    let most = 1;
    for (const i of indices) {
      const a = (xOf(defects.row0(i)) - left) / CELL_PX;
      const b = (xOf(defects.row1(i)) - left) / CELL_PX;
      const x0 = Math.max(0, Math.min(a, b, columns - 1)) | 0;
      const x1 = Math.min(columns, x0 + Math.max(1, Math.round(Math.max(a, b) - Math.max(0, Math.min(a, b)))));
      const y0 = Math.min(lines - 1, defects.col0(i) * linesPerCol) | 0;
      const y1 = Math.min(lines, y0 + Math.max(1, Math.round((defects.col1(i) - defects.col0(i)) * linesPerCol)));
      for (let y = y0; y < y1; y++) for (let x = x0; x < x1; x++) most = Math.max(most, ++counts[y * columns + x]);
    }
    const image = new ImageData(columns, lines);
    const pixels = new Uint32Array(image.data.buffer);
    const [red, green, blue] = colour(SEVERITIES[severity]).match(/\w\w/g).map((hex) => parseInt(hex, 16));
    const faintest = [40, 150, 230][severity];
    const perLog = (255 - faintest) / Math.log(most + 1);
    for (let cell = 0; cell < counts.length; cell++) {
      if (counts[cell]) pixels[cell] = ((faintest + perLog * Math.log(counts[cell] + 0.3)) << 24) | (blue << 16) | (green << 8) | red;
    }
    this.scratch ??= h("canvas");
    Object.assign(this.scratch, { width: columns, height: lines }).getContext("2d").putImageData(image, 0, 0);
    this.context.imageSmoothingEnabled = false;
    this.context.drawImage(this.scratch, left, this.top, columns * CELL_PX, this.height);
  }

  #rollMark(mark) {
    const { context, rem } = this;
    const [x, y, width, height] = this.#place(...mark.rows, ...mark.cols);
    if (width < 0) return;
    context.strokeStyle = colour("periodic");
    context.lineWidth = 1.5;
    context.setLineDash([6, 4]);
    context.beginPath();
    context.roundRect(x - 0.55 * rem, y - 0.5 * rem, width + 1.1 * rem, height + rem, rem);
    context.stroke();
    context.setLineDash([]);
    const name = mark.roll ?? (mark.diameter_mm ? `Ø ${number(mark.diameter_mm)} mm` : "Roll mark");
    const roomBefore = x - this.left > context.measureText(name).width + 2 * rem;
    if (roomBefore) this.text(name, x - rem, y + height / 2, "right", "periodic");
    else this.label(name, x, y + (y < this.top + this.height / 2 ? 1.4 : -1.3) * rem, "periodic");
  }

  #selection() {
    const index = this.selected && this.defects.indexOf(this.selected);
    if (index == null) return;
    const [x, y, width, height] = this.#placeOf(index);
    const margin = 0.6 * this.rem;
    this.context.strokeStyle = colour("text");
    this.context.lineWidth = 2;
    this.context.strokeRect(x - margin, y - margin, width + 2 * margin, height + 2 * margin);
  }

  /** The nearest defect, if any is within reach; of two under the pointer, the smaller. */
  #pick(px, py) {
    if (!this.xOf || !this.coil) return;
    let [nearest, least] = [null, this.rem];
    for (const i of this.visible()) {
      const [x, y, width, height] = this.#placeOf(i);
      const away = Math.hypot(Math.max(x - px, px - x - width, 0), Math.max(y - py, py - y - height, 0));
      const distance = away + Math.min(0.4 * this.rem, Math.min(width, height) / 4);
      if (distance < least) [nearest, least] = [i, distance];
    }
    if (nearest !== null) this.onPick(this.defects.number(nearest));
  }
}
