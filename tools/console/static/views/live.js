// Live: the coil that is running.

import { coilLink, post } from "../api.js";
import { Defects, top } from "../defects.js";
import { cardContent } from "../detail.js";
import { choice, complain, figure, h, headings, panel, reconcile, setText } from "../dom.js";
import * as format from "../format.js";
import { CoilMap, legend, lengthOf, sideChoice } from "../map.js";
import { Strip } from "../strip.js";

const CROPS = 8;
const CROPS_EVERY_MS = 1500; // in a storm, quicker than this is only flicker
const ROWS_PER_M = 1000; // for the map's window, where the scale is unknown

export function liveView(main, _, refresh) {
  const figures = new Figures();
  const alarms = new Alarms(refresh);
  const stages = new Stages();
  const strip = new Strip();
  const map = new CoilMap((number) => (location.hash = coilLink(map.coil.id, number)));
  const crops = h("div.cards.current");
  let windowM = Number(localStorage.getItem("window_m") ?? 100);
  const windows = choice([[10, "10 m"], [100, "100 m"], [1000, "1 km"], [Infinity, "Coil"]], windowM, (metres) => {
    localStorage.setItem("window_m", (windowM = metres));
    refresh();
  });
  let side = null;
  const sides = sideChoice((chosen) => {
    side = chosen;
    refresh();
  });
  sides.style.display = "none";
  map.canvas.className = "current";
  main.append(
    figures.element,
    panel("Strip", null, strip.element),
    panel("Coil map", [h("div.push", legend("critical", "major", "minor", "periodic", "gap")), sides, windows], map.element),
    h("div.side", alarms.element, stages.element),
    panel("Latest defects", null, crops),
  );

  let [defects, cropsAt, drawn] = [null, -Infinity, null];
  function showCrops(coil) {
    if (performance.now() - cropsAt < CROPS_EVERY_MS) return;
    cropsAt = performance.now();
    const latest = top(defects.where(() => true), CROPS, (i) => defects.number(i));
    reconcile(crops, latest, (i) => [coil.id, defects.number(i), defects.isOpen(i)], (i) =>
      h("a.card", { href: coilLink(coil.id, defects.number(i)) }, cardContent(coil, defects, i)));
  }

  function showMap(coil) {
    const twoSided = coil.sides.length > 1;
    sides.style.display = twoSided ? "" : "none";
    Object.assign(map, { coil, defects, shown: twoSided && side ? defects.where((i) => defects.side(i) === side) : null });
    const windowRows = windowM * (coil.scale.mm_per_row ? 1000 / coil.scale.mm_per_row : ROWS_PER_M);
    // A short coil fills the map. It grows in steps, so that the map does not creep.
    const filled = coil.ended ? map.extent : 1.25 ** Math.ceil(Math.log(Math.max(map.extent, 4000) * 1.02) / Math.log(1.25));
    const last = filled <= windowRows ? filled : Math.max(windowRows, map.length + 0.02 * windowRows);
    map.span = [Math.max(0, last - windowRows), last];
    map.redraw();
  }

  async function onLive(state) {
    const { coil } = state;
    const pulse = state.cameras[state.camera];
    if (coil?.id !== defects?.inspection) [defects, cropsAt] = [coil && new Defects(coil.id), -Infinity];
    if (defects && defects.seq < state.seq) await defects.update();
    if (coil && !coil.ended && pulse.beat?.inspection === coil.id) {
      coil.totals.rows_total = Math.max(coil.totals.rows_total, pulse.beat.rows_total);
    }
    figures.show(coil, defects, pulse);
    alarms.show(state);
    stages.show(pulse?.beat);
    setText(map.note, coil ? "" : "No coil yet");
    Object.assign(strip, { coil, defects });
    const look = String([coil?.id, state.seq, coil?.totals.rows_total, windowM, side]);
    if (coil) showCrops(coil);
    else [map.coil, crops.textContent] = [null, ""];
    await strip.update(state);
    main.classList.toggle("line", strip.isLine);
    view.snapshots = pulse?.rows_per_s > strip.rowsShown; // nothing is left to follow from one picture to the next
    if (look === drawn) return;
    drawn = look;
    if (coil) showMap(coil);
    for (const plot of [map, strip]) plot.redraw();
  }
  const view = { onLive };
  return view;
}

class Figures {
  coil = figure("Coil", "wide");
  grade = figure("Grade", "wide");
  length = figure("Length");
  defects = figure("Defects", "broad");
  coverage = figure("Coverage");
  #all = [this.coil, this.grade, this.length, this.defects, this.coverage];
  element = h("div.figures.current", this.#all.map((one) => one.element));

  show(coil, defects, pulse) {
    if (!coil) return this.#all.forEach((one) => one.show("–"));
    const { totals, scale } = coil;
    const ending = totals.interrupted ? "interrupted" : "ended";
    const when = coil.ended ? `${ending} ${format.dateTime(coil.ended)}` : `since ${format.dateTime(coil.started).slice(11)}`;
    this.coil.show(coil.coil, `Recipe ${scale.name} · ${when}`);
    const [first, ...others] = totals.reasons.map(format.capital);
    const reasons = others.length ? `${first}, and ${others.length} more` : first;
    if (pulse.beat?.faults.includes("store_failing")) this.grade.show("Not known", "The store is failing, so all shown here is old", "hold");
    else this.grade.show(totals.grade.toUpperCase() + (coil.ended ? "" : " so far"), reasons || "Within every limit", totals.grade);
    const rate = coil.ended ? null : pulse.rows_per_s;
    const speed = scale.mm_per_row ? `${format.number(rate * scale.mm_per_row * 0.06)} m/min` : `${format.number(rate)} rows/s`;
    const width = totals.strip_width_px && `${format.across(totals.strip_width_px, scale)} wide`;
    this.length.show(format.along(lengthOf(coil, defects), scale, 1), [rate !== null && speed, width].filter(Boolean).join(" · "));
    const [minor, major, critical] = defects.bySeverity.map((count) => format.number(count));
    this.defects.show(format.number(defects.count), `${critical} critical · ${major} major · ${minor} minor`);
    const short = [
      totals.gaps && `${format.along(totals.rows_uninspected, scale)} in ${format.counted(totals.gaps, "gap")}`,
      totals.rows_degraded && `${format.along(totals.rows_degraded, scale)} degraded`,
    ].filter(Boolean);
    const covered = totals.rows_total ? format.coverage(totals.coverage) : "–";
    this.coverage.show(covered, short.join(" · ") || "No gaps", totals.gaps ? "gap" : "");
  }
}

class Alarms {
  #list = h("ul.alarms.scroll");
  #count = h("span.muted");
  #all = h("button.push", { onclick: () => this.#acknowledgeAll() }, "Acknowledge all");
  element = panel("Alarms", [this.#count, this.#all], this.#list);

  constructor(refresh) {
    this.refresh = refresh;
  }

  show(state) {
    this.state = state;
    this.#all.disabled = !state.alarm_count || state.coils_to_count > 0;
    const counting = state.coils_to_count && `reading ${format.counted(state.coils_to_count, "earlier coil")}`;
    setText(this.#count, [state.alarm_count && format.number(state.alarm_count), counting].filter(Boolean).join(" · "));
    const keyOf = (alarm) => [alarm?.id, alarm?.kind, alarm?.open, alarm?.age > 0, alarm?.mark?.diameter_mm];
    reconcile(this.#list, state.alarms.length ? state.alarms : [null], keyOf, (alarm) =>
      alarm ? this.#entry(alarm) : h("li.empty", "No unacknowledged alarms"));
  }

  #entry(alarm) {
    const { rows, cols, scale, kind } = alarm;
    let title = `${format.capital(kind)} ${alarm.class ?? "defect"}`;
    let detail = alarm.open ? "Still passing" : null;
    if (kind === "periodic") [title, detail] = ["Roll mark", format.capital(format.rollMark(alarm.mark))];
    else if (kind === "gap") {
      title = "Not inspected";
      detail = `${format.capital(format.words(alarm.cause))}, ${alarm.open ? "still growing" : format.along(rows[1] - rows[0], scale)}`;
    } else detail ??= `${format.size(rows[1] - rows[0], cols[1] - cols[0], scale)}, ${format.across((cols[0] + cols[1]) / 2, scale)} across`;
    if (alarm.age) detail = `Coil ${alarm.coil} · ${detail}`;
    const onclick = () => this.#acknowledge([alarm]);
    return h(`li.${kind}`,
      h("a", { href: coilLink(alarm.inspection, alarm.number), title: detail },
        h("p.clip", h("b", title), ` at ${format.along(rows[0], scale)}`), h("p.clip", detail)),
      h("button", { onclick, "aria-label": `Acknowledge: ${title}` }, "Ack"));
  }

  /** Up to the state on the screen, so that an alarm that came a moment later stays. */
  #acknowledgeAll() {
    this.#acknowledge(this.state.alarms.filter((alarm) => alarm.open), this.state.seq);
  }

  #acknowledge(alarms, upTo = null) {
    const ranks = Object.fromEntries(alarms.map((alarm) => [alarm.id, alarm.rank]));
    post("acknowledge", { camera: this.state.camera, ranks, up_to_seq: upTo }).then(this.refresh, complain);
  }
}

class Stages {
  #rows = h("tbody");
  #restarts = h("span.push.warn.toned");
  #table = h("table.latency.current.running", headings("Stage", "#p50", "#p99", "#wait", "Work"), this.#rows);
  element = panel("Latency, ms", this.#restarts, this.#table);

  show(beat) {
    // Of a line's cameras, the one whose stage has had most work.
    const busiest = new Map();
    for (const [path, stage] of Object.entries(beat?.stages ?? {})) {
      const name = path.split("/").at(-1);
      if (!(busiest.get(name)?.busy_s > stage.busy_s)) busiest.set(name, stage);
    }
    const stages = [...busiest];
    const most = Math.max(1e-9, ...stages.map(([, stage]) => stage.busy_s));
    const restarts = Math.max(0, ...stages.map(([, stage]) => stage.restarts));
    setText(this.#restarts, restarts ? format.counted(restarts, "restart") : "");
    const lines = stages.map(([name, stage]) => [
      name,
      ...[stage.p50_ms, stage.p99_ms, stage.wait_p99_ms].map((ms) => format.number(ms, ms < 10 ? 2 : 0)),
      format.percent(stage.busy_s / most),
    ]);
    reconcile(this.#rows, lines, String, ([name, p50, p99, wait, width]) => {
      const share = h("div.share");
      share.style.width = width;
      return h("tr", h("td", name), [p50, p99, wait].map((ms) => h("td.number", ms)), h("td", share));
    });
  }
}
