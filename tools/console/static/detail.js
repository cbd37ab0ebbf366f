// One defect: its card, and its panel with pictures, measurements and review.

import { defectPath, get, post, url } from "./api.js";
import { complain, facts, fill, h, key } from "./dom.js";
import * as format from "./format.js";

const CLASSES = ["crease", "edge crack", "hole", "inclusion", "patch", "pit", "roll mark", "scale", "scratch", "stain"];

function picture(inspection, number, panel, size) {
  const source = url(`${defectPath(inspection, number)}/${panel}.png`, { size });
  const frame = h("div.picture", h("img", { src: source, alt: "", loading: "lazy", onerror: () => fill(frame, "No picture") }));
  return frame;
}

/** What goes inside a `.card`. */
export function cardContent(coil, defects, i) {
  const severity = format.SEVERITIES[defects.severity(i)];
  return [
    picture(coil.id, defects.number(i), "card", 320),
    h("p", key(severity), h("span.clip", format.capital(defects.classes[defects.classIndex(i)] ?? severity)),
      h("span.push.muted", format.along(defects.row0(i), coil.scale))),
  ];
}

export const reviewTag = (review) => review && h(`span.tag.clip.${review.verdict}`, format.verdict(review));

export class Detail {
  element = h("section.panel.detail", h("p.empty", "Choose a defect to see it here."));
  number = null;

  /** `reviews` maps defect numbers to reviews; this keeps it up to date, and calls `onReview` after each change. */
  constructor(coil, reviews, onReview) {
    Object.assign(this, { coil, reviews, onReview });
  }

  async show(number, lengthRows) {
    [this.number, this.lengthRows, this.defect] = [number, lengthRows, null];
    const found = await get(defectPath(this.coil.id, number)).catch((error) => error);
    if (this.number !== number) return;
    if (found instanceof Error) return fill(this.element, h("p.empty", format.capital(found.message)));
    const defect = (this.defect = found.event);
    const panels = [["outline", "Crop"], ["mask", "Mask"], ["saliency", "Saliency"]].map(([panel, caption]) =>
      h("figure", picture(this.coil.id, number, panel, 720), h("figcaption", caption)));
    const flags = [defect.side && `${defect.side} side`, defect.type === "alarm" && "still passing", defect.degraded && "degraded", defect.interrupted && "interrupted"];
    this.tag = h("span.push.clip");
    fill(this.element,
      h("div.bar",
        h("h3.clip", key(defect.severity), `${format.capital(defect.severity)} ${defect.class ?? "defect"} #${number}`),
        h("span.muted", flags.filter(Boolean).join(" · ")), this.tag),
      found.pictures ? h("div.panels", panels) : h("p.empty", "No picture of this defect was kept."),
      this.#facts(defect), this.#form());
    this.#showReview();
  }

  /** `verdict` is "real" or "false", or null to withdraw the review. */
  async judge(verdict, name = null) {
    const { number, defect } = this;
    if (!defect) return;
    try {
      const review = await post(`${defectPath(this.coil.id, number)}/review`, { verdict, class: name });
      if (review) this.reviews.set(number, review);
      else this.reviews.delete(number);
      this.#showReview();
      this.onReview(number, review);
    } catch (error) {
      complain(error);
    }
  }

  #showReview() {
    const review = this.reviews.get(this.number);
    fill(this.tag, reviewTag(review)).title = review ? `${review.user ?? ""} ${format.dateTime(review.time)}` : "";
    this.undo.disabled = !review;
  }

  #facts({ rows, cols, ...defect }) {
    const { scale } = this.coil;
    const about = defect.position_estimated ? "≈ " : "";
    const edge = (pixels) => (pixels === null ? "–" : format.across(pixels, scale));
    return facts([
      ["From head", about + format.along(rows[0], scale, 3)],
      ["Left edge", edge(defect.from_left_edge_px)],
      ["Length × width", format.size(rows[1] - rows[0], cols[1] - cols[0], scale)],
      ["Contrast", format.contrast(defect.contrast)],
      ["From tail", format.along(Math.max(0, this.lengthRows - rows[1]), scale, 3)],
      ["Right edge", edge(defect.from_right_edge_px)],
      ["Area", format.area(defect.area_px, scale)],
      ["Score", format.number(defect.score, 2)],
    ]);
  }

  #form() {
    const known = h("datalist", { id: "classes" });
    const offer = async () => {
      const used = (await get("reviews")).map((entry) => entry.class).filter(Boolean);
      fill(known, [...new Set([...used, ...CLASSES])].map((value) => h("option", { value })));
    };
    const name = h("input", { list: "classes", placeholder: "Another class", "aria-label": "Class", required: "", maxlength: 100, onfocus: offer });
    const onsubmit = (event) => {
      event.preventDefault();
      this.judge("real", name.value);
    };
    const button = (label, verdict) => h("button", { type: "button", onclick: () => this.judge(verdict) }, label);
    this.undo = button("Undo", null);
    return h("form.bar", { onsubmit }, button("Real", "real"), button("Not a defect", "false"), name, known, h("button", "Set class"), this.undo);
  }
}
