// One coil: a map to zoom and filter, the defects in view, and the one that is chosen.

import { coilLink, coilPath, get, url } from "../api.js";
import { Defects, top } from "../defects.js";
import { Detail, reviewTag } from "../detail.js";
import { choice, facts, fill, h, headings, key, panel, row, setText } from "../dom.js";
import * as format from "../format.js";
import { CoilMap, legend, sideChoice } from "../map.js";
import { gradeTag } from "./history.js";

const LISTED = 100;
const SETTLE_MS = 120; // the list follows the map once that has stopped moving

/** The inspection, its defects, and its reviews by defect number. */
export async function loadCoil(inspection) {
  const defects = new Defects(inspection);
  const [coil] = await Promise.all([get(coilPath(inspection)), defects.update()]);
  return { coil, defects, reviews: new Map(coil.reviews.map((review) => [review.number, review])) };
}

export async function coilView(main, [inspection, chosen]) {
  const { coil, defects, reviews } = await loadCoil(inspection);
  const map = Object.assign(new CoilMap(select), { coil, defects });
  const filter = new Filter(coil, defects, reviews, applyFilter);
  const detail = new Detail(coil, reviews, applyFilter);
  const heading = new Heading(coil, map);
  const [rows, count] = [h("tbody"), h("span.muted.clip")];
  let [order, timer] = ["worst", null];

  function applyFilter() {
    map.shown = filter.indices();
    map.redraw();
    list();
  }

  function select(number) {
    map.selected = number;
    map.redraw();
    for (const line of rows.children) line.ariaSelected = Number(line.dataset.number) === number;
    if (main.isConnected) history.replaceState(null, "", coilLink(coil.id, number));
    detail.show(number, map.length);
  }

  function list() {
    const start = (i) => (map.fromTail ? map.length - defects.row1(i) : defects.row0(i));
    const visible = map.visible();
    const listed = top(visible, LISTED, order === "worst" ? (i) => defects.badness(i) : (i) => -start(i));
    setText(count, `${format.number(visible.length)} in view${visible.length > LISTED ? `, ${LISTED} listed` : ""}`);
    fill(rows, listed.map((i) => {
      const [number, severity] = [defects.number(i), format.SEVERITIES[defects.severity(i)]];
      const line = row(() => select(number),
        h("td", key(severity), format.capital(severity), " ", defects.classes[defects.classIndex(i)],
          coil.sides.length > 1 && h("span.muted", ` ${defects.side(i)}`)),
        h("td.number", format.along(start(i), coil.scale, 3)),
        h("td.number", format.across((defects.col0(i) + defects.col1(i)) / 2, coil.scale)),
        h("td.number", format.size(defects.row1(i) - defects.row0(i), defects.col1(i) - defects.col0(i), coil.scale)),
        h("td.number", format.contrast(defects.contrast(i))),
        h("td", reviewTag(reviews.get(number))));
      line.dataset.number = number;
      line.ariaSelected = number === map.selected;
      return line;
    }));
    return listed;
  }

  const ends = choice([[false, "From head"], [true, "From tail"]], false, (fromTail) => {
    if (fromTail === map.fromTail) return;
    const [first, last] = map.span;
    map.fromTail = fromTail;
    map.moveTo(map.length - last, last - first);
    heading.link();
  });
  const button = (label, name, onclick) => h("button", { onclick, "aria-label": name, title: name }, label);
  const zoom = h("div.bar.tight",
    button("−", "Zoom out", () => map.zoom(0.5)), button("+", "Zoom in", () => map.zoom(2)), button("Fit", "Whole coil", () => map.fit()));
  const orders = choice([["worst", "Worst first"], ["position", "By position"]], order, (value) => {
    order = value;
    list();
  });
  const columns = headings("Defect", "#Position", "#Across", "#Length × width", "#Contrast", "Review");
  main.append(
    heading.element,
    panel("Map", [filter.controls, h("div.push", legend("gap")), ends, zoom], map.element),
    panel("Defects", [count, h("div.push", orders)], h("div.scroll", h("table", columns, rows))),
    detail.element,
  );
  map.makeMovable();
  map.fit();
  map.onMove = () => {
    clearTimeout(timer);
    timer = setTimeout(list, SETTLE_MS);
  };
  const [worst] = list();
  if (chosen || worst !== undefined) select(chosen ? Number(chosen) : defects.number(worst));
}

class Filter {
  #severities = [true, true, true];
  #side = null;

  constructor(coil, defects, reviews, onChange) {
    Object.assign(this, { defects, reviews });
    const toggles = [2, 1, 0].map((rank) => {
      const onclick = (event) => {
        event.currentTarget.ariaPressed = this.#severities[rank] = !this.#severities[rank];
        onChange();
      };
      const name = format.SEVERITIES[rank];
      return h("button", { "aria-pressed": true, onclick }, key(name), `${format.number(defects.bySeverity[rank])} ${name}`);
    });
    const menu = (name, labels) =>
      h("select", { "aria-label": name, onchange: onChange }, labels.map((label, value) => h("option", { value }, label)));
    this.kind = menu("Class", ["Any class", ...defects.classes.slice(1)]);
    this.verdict = menu("Review", ["Any review", "Not reviewed", "Real", "Not a defect"]);
    const [each, unit] = format.pixelArea(coil.scale);
    this.pixelArea = each;
    this.area = h("input", { type: "number", min: 0, step: "any", placeholder: unit, oninput: onChange });
    const sides = sideChoice((side) => {
      this.#side = side;
      onChange();
    });
    this.controls = [h("div.choice", toggles), coil.sides.length > 1 && sides, defects.classes.length > 1 && this.kind, this.verdict, h("label", "Area from", this.area)];
  }

  indices() {
    const { defects, reviews } = this;
    const [kind, verdict, leastPx] = [Number(this.kind.value), Number(this.verdict.value), this.area.value / this.pixelArea];
    const wanted = [null, undefined, "real", "false"][verdict];
    return defects.where((i) =>
      this.#severities[defects.severity(i)] &&
      (!this.#side || defects.side(i) === this.#side) &&
      defects.area(i) >= leastPx &&
      (!kind || defects.classIndex(i) === kind) &&
      (!verdict || reviews.get(defects.number(i))?.verdict === wanted));
  }
}

class Heading {
  #links = Object.entries({ html: "Report", csv: "CSV", json: "JSON" }).map(([suffix, label]) =>
    h("a.button", { "data-suffix": suffix, target: "_blank" }, label));

  constructor(coil, map) {
    Object.assign(this, { coil, map });
    const { totals, scale } = coil;
    const menu = (title, others, onchange) => h("select", { "aria-label": title, onchange },
      h("option", { value: "" }, title), others.map((other) => h("option", { value: other.id }, `${other.camera}, ${format.dateTime(other.started)}`)));
    const again = coil.others.filter((other) => other.camera === coil.camera);
    this.compare = menu("Compare in the report with…", again, () => this.link());
    const others = menu("Other inspections…", coil.others, (event) => (location.hash = coilLink(event.target.value)));
    const unfinished = !coil.ended || totals.interrupted;
    this.element = h("section.panel",
      h("div.bar", h("h1.clip", { title: coil.coil }, coil.coil), gradeTag(coil),
        h("span.muted.clip", `${format.dateTime(coil.started)} · ${coil.camera} · recipe ${scale.name}`),
        h("div.bar.tight.push", coil.others.length > 0 && others, again.length > 0 && this.compare, this.#links)),
      facts([
        [unfinished ? "Length seen" : "Length", format.along(map.length, scale)],
        !coil.ended && ["As it was at", format.dateTime(Date.now()).slice(11), "warn"],
        totals.strip_width_px && ["Width", format.across(totals.strip_width_px, scale)],
        ["Coverage", format.coverage(totals.coverage), totals.gaps ? "gap" : ""],
        totals.rows_degraded && ["Degraded", format.along(totals.rows_degraded, scale), "warn"],
        totals.roll_marks.length && ["Roll marks", totals.roll_marks.slice(0, 3).map(format.rollMark).map(format.capital).join(" · "), "periodic"],
        coil.reasons.length && ["Reasons", coil.reasons.map(format.capital).join(" · "), "why"],
      ]));
    this.link();
  }

  link() {
    const query = { from_tail: this.map.fromTail || null, compare: this.compare.value };
    for (const link of this.#links) link.href = url(`${coilPath(this.coil.id)}/report.${link.dataset.suffix}`, query);
  }
}
