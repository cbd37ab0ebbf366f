// Set-up: what is needed to aim, light and focus a camera.

import { figure, h, panel } from "../dom.js";
import * as format from "../format.js";
import { Plot, acrossAxis, colour } from "../plot.js";
import { Strip } from "../strip.js";

const GOOD_LEVEL = [0.3, 0.7]; // leaves room for both dark and bright defects
const GOOD_EVENNESS = 0.6;
const MOST_SATURATED = 0.001;
const PERCENT = { per: 0.01, unit: "%" };

const mean = (values) => values.reduce((sum, value) => sum + value, 0) / values.length;

export function setupView(main) {
  const figures = Object.fromEntries(["Brightness", "Saturated", "Evenness", "Focus"].map((name) => [name, figure(name)]));
  figures.Edges = figure("Edges", "wide");
  const row = h("div.figures.current", Object.values(figures).map((one) => one.element));
  const [strip, profile, focus] = [new Strip(), new Profile(), new Focus()];
  const hint = (text) => h("span.muted.clip.push", text);
  main.append(
    row,
    panel("Brightness across the picture", hint("The line is the mean, and the band runs from darkest to brightest"), profile.element),
    panel("Focus by zone", [hint("Turn the lens until the bars peak"), h("button", { onclick: () => focus.reset() }, "Reset peaks")], focus.element),
    panel("Strip", null, strip.element),
  );

  function show(measures, width, scale) {
    const { level, saturated, evenness, edges: [left, right] } = measures;
    const advice = level < GOOD_LEVEL[0] ? "Add light or exposure" : level > GOOD_LEVEL[1] ? "Reduce light or exposure" : null;
    figures.Brightness.show(format.percent(level), advice ?? "Of white; aim for 30–70%", advice ? "hold" : "");
    const burnt = saturated > MOST_SATURATED;
    figures.Saturated.show(format.percent(saturated, 2), burnt ? "Bright defects are hidden" : "Of the strip's pixels", burnt ? "reject" : "");
    const uneven = evenness < GOOD_EVENNESS;
    figures.Evenness.show(format.percent(evenness), uneven ? "Align the lamp with the camera" : "Dimmest zone to brightest", uneven ? "hold" : "");
    figures.Focus.show(format.number(100 * focus.now, 2), `${format.percent(focus.now / (focus.best || 1))} of the best so far`);
    if (left === null || right === null) {
      const lost = left === right ? "Neither edge is" : `The ${left === null ? "left" : "right"} edge is not`;
      figures.Edges.show("–", `${lost} in view`, "hold");
    } else {
      const off = (left + right - width) / 2;
      figures.Edges.show(`${format.across(right - left, scale)} apart`, `The strip is ${format.across(Math.abs(off), scale)} ${off < 0 ? "left" : "right"} of centre`);
    }
  }

  let camera;
  async function onLive(state) {
    if (camera !== state.camera) focus.reset();
    camera = state.camera;
    strip.coil = state.coil;
    const fresh = await strip.update(state);
    for (const element of [row, profile.canvas, focus.canvas]) element.classList.toggle("old", strip.old);
    if (!fresh && strip.preview) return;
    const { measures, still } = strip.preview ?? {};
    for (const plot of [profile, focus]) plot.show(measures, still?.width, state.coil?.scale);
    if (measures) show(measures, still.width, state.coil?.scale);
    else for (const one of Object.values(figures)) one.show("–");
  }
  return { onLive };
}

class Across extends Plot {
  constructor(label) {
    super(label);
    this.canvas.className = "current";
  }

  show(measures, cols, scale) {
    Object.assign(this, { measures, cols, scale });
    this.redraw();
  }
}

class Profile extends Across {
  constructor() {
    super("Brightness across the picture");
  }

  paint() {
    const { context, measures, cols } = this;
    if (!measures) return;
    this.frame(acrossAxis(0, cols, this.scale), { from: 1, to: 0, ...PERCENT });
    const points = (values) => values.map((value, i) => [this.x(((i + 0.5) * cols) / values.length), this.y(value)]);
    const trace = (path) => {
      context.beginPath();
      for (const point of path) context.lineTo(...point);
    };
    context.globalAlpha = 0.07;
    this.box(this.left, this.y(GOOD_LEVEL[1]), this.width, this.y(GOOD_LEVEL[0]) - this.y(GOOD_LEVEL[1]), "good");
    context.globalAlpha = 0.2;
    context.fillStyle = context.strokeStyle = colour("text");
    trace([...points(measures.brightest), ...points(measures.darkest).reverse()]);
    context.fill();
    context.globalAlpha = 1;
    context.lineWidth = 2;
    trace(points(measures.mean));
    context.stroke();
    const each = this.width / measures.brightest.length;
    measures.brightest.forEach((value, i) => value >= 1 && this.box(this.left + i * each, this.top, each + 0.5, 0.5 * this.rem, "critical"));
    measures.edges.forEach((edge, side) => {
      if (edge === null) return;
      this.box(this.x(edge) - 1, this.top, 2, this.height, "accent");
      this.label(`${side ? "Right" : "Left"} edge ${format.across(edge, this.scale)}`, this.x(edge), this.top + 1.5 * this.rem, "accent");
    });
  }
}

class Focus extends Across {
  peaks = [];
  best = 0;
  now = 0;

  constructor() {
    super("Focus by zone");
  }

  reset() {
    [this.peaks, this.best] = [[], 0];
    this.redraw();
  }

  show(measures, ...rest) {
    super.show(measures, ...rest);
    if (!measures) return;
    this.peaks = measures.focus.map((value, zone) => Math.max(value ?? 0, this.peaks[zone] ?? 0));
    this.now = mean(measures.focus.filter((value) => value !== null)) || 0;
    this.best = Math.max(this.best, this.now);
  }

  paint() {
    const { measures, rem } = this;
    if (!measures) return;
    const most = 1.2 * Math.max(0.005, ...this.peaks, ...measures.focus);
    this.frame(acrossAxis(0, this.cols, this.scale), { from: most, to: 0, ...PERCENT });
    const each = this.width / measures.focus.length;
    measures.focus.forEach((value, zone) => {
      const x = this.left + zone * each + 0.4 * rem;
      if (value !== null) this.box(x, this.y(value), each - 0.8 * rem, this.height, "bar");
      if (this.peaks[zone]) this.box(x, this.y(this.peaks[zone]) - 1, each - 0.8 * rem, 3, "text");
    });
  }
}
