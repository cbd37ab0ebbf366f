// Review: judge a coil's defects one after another, and export the verdicts to train on.

import { get, post, url } from "../api.js";
import { top } from "../defects.js";
import { Detail, cardContent, reviewTag } from "../detail.js";
import { choice, complain, fill, h, panel, reconcile, setText } from "../dom.js";
import * as format from "../format.js";
import { lengthOf } from "../map.js";
import { loadCoil } from "./coil.js";

const CARDS = 48;

export async function reviewView(main, [wanted]) {
  const { coils } = await get("coils");
  const inspection = wanted ?? (coils.find((one) => one.totals.defects) ?? coils[0])?.id;
  if (!inspection) throw new Error("There is no coil to review yet.");
  const { coil, defects, reviews } = await loadCoil(inspection);
  const exporter = new Exporter();
  const detail = new Detail(coil, reviews, (number) => {
    const place = queue.findIndex((i) => defects.number(i) === number);
    const stays = showQueue().some((i) => defects.number(i) === number);
    if (detail.number === number) select(stays ? place + 1 : place);
    exporter.count().catch(complain);
  });
  const [cards, progress] = [h("div.cards"), h("span.muted.clip")];
  let [queue, reviewed] = [[], false];

  function showQueue() {
    const waiting = defects.where((i) => reviews.has(defects.number(i)) === reviewed);
    // Verdicts are listed latest first, so that a slip is easy to find.
    queue = top(waiting, CARDS, (i) => (reviewed ? Date.parse(reviews.get(defects.number(i)).time) : defects.badness(i)));
    setText(progress, `${format.number(reviews.size)} of ${format.number(defects.count)} reviewed`);
    const card = (i) => h("button.card", { onclick: () => select(queue.indexOf(i)), "data-number": defects.number(i) },
      cardContent(coil, defects, i), reviewTag(reviews.get(defects.number(i))));
    reconcile(cards, queue.length ? queue : [null], (i) => [i, reviews.get(defects.number(i))?.time], (i) =>
      i === null ? h("p.empty", reviewed ? "Nothing on this coil has been reviewed." : "Nothing on this coil is left to review.") : card(i));
    return queue;
  }

  function select(place) {
    if (!queue.length) return;
    place = Math.max(0, Math.min(queue.length - 1, place));
    [...cards.children].forEach((card, index) => (card.ariaCurrent = index === place));
    cards.children[place].scrollIntoView({ block: "nearest" });
    detail.show(defects.number(queue[place]), lengthOf(coil, defects));
  }

  const options = [...(coils.some((one) => one.id === coil.id) ? [] : [coil]), ...coils].map((one) =>
    h("option", { value: one.id, selected: one.id === coil.id ? "" : null }, `${one.coil}, ${one.camera}, ${format.dateTime(one.started)}`));
  const picker = h("select", { "aria-label": "Coil", onchange: () => (location.hash = `#/review/${encodeURIComponent(picker.value)}`) }, options);
  const lists = choice([[false, "To review"], [true, "Reviewed"]], reviewed, (value) => {
    reviewed = value;
    showQueue();
    select(0);
  });
  main.append(
    panel("Coil", [picker, progress, h("div.push", lists)], h("div.scroll", cards),
      h("p.muted", "Keys: R for real, N for not a defect, and the arrows to move.")),
    h("div.side", detail.element, exporter.element),
  );
  showQueue();
  select(0);
  await exporter.count();

  function onKey(event) {
    const place = queue.findIndex((i) => defects.number(i) === detail.number);
    const actions = {
      r: () => event.repeat || detail.judge("real"),
      n: () => event.repeat || detail.judge("false"),
      arrowleft: () => select(place - 1),
      arrowright: () => select(place + 1),
    };
    actions[event.key.toLowerCase()]?.();
  }
  return { onKey };
}

class Exporter {
  #tally = h("div.bar");
  #result = h("div.result", { hidden: "" });
  #button = h("button.primary.push", { onclick: () => this.#export() }, "Export data set");
  element = panel("All coils' reviews", this.#button, this.#tally, this.#result);

  constructor() {
    this.element.classList.add("export");
  }

  async count() {
    const tally = await get("reviews");
    this.#button.disabled = !tally.length;
    const counts = tally.map((entry) => h("span.clip", h("b", format.number(entry.count)), " ", format.verdict(entry).toLowerCase()));
    fill(this.#tally, counts.length ? counts : h("span.muted", "None yet"));
  }

  async #export() {
    this.#button.disabled = true;
    try {
      const { folder, images, left_out: leftOut } = await post("export");
      const quoted = /^[\w./-]+$/.test(folder) ? folder : `'${folder.replaceAll("'", "'\\''")}'`;
      fill(this.#result,
        h("p", `Exported ${format.counted(images, "picture")}. `, leftOut > 0 && `${format.counted(leftOut, "review")} had no usable picture. `,
          h("a", { href: url("export.zip") }, "Download as ZIP")),
        h("code", `stripscan train ${quoted} --detector net --out reviewed.model`),
        h("p.muted", "The outlines are the detector's; only the verdicts and classes are reviewed.")).hidden = false;
    } catch (error) {
      complain(error);
    }
    this.#button.disabled = false;
  }
}
