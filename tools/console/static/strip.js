// The camera's last stretch of strip, with defects outlined.

import { get } from "./api.js";
import { setText } from "./dom.js";
import { SEVERITIES, duration } from "./format.js";
import { paintGaps } from "./map.js";
import { Plot, acrossAxis, alongAxis, colour } from "./plot.js";

const OLD_S = 3;
const MAX_OUTLINES = 1500;
const FILM_PX = 1500; // ALONG_PX in stages/preview/film.py

export class Strip extends Plot {
  preview = null;
  coil = null;
  defects = null;
  rowsShown = Infinity;
  #camera = null;

  constructor() {
    super("The strip as the camera sees it");
    this.canvas.className = "current";
  }

  /** Asking is also what makes the pipeline produce pictures. Resolves to whether there is a new one. */
  async update({ camera, cameras }) {
    this.isLine = Object.keys(cameras[camera]?.beat?.stages ?? {}).some((name) => name.includes("/"));
    if (camera !== this.#camera) [this.#camera, this.preview] = [camera, null];
    const answer = camera === null ? null : await get("preview", { camera, after: this.preview?.time_s });
    if (answer?.still) {
      const image = new Image();
      image.src = `data:image/jpeg;base64,${answer.still.jpeg}`;
      await image.decode();
      this.preview = { ...answer, image };
    }
    this.old = !this.preview || answer?.age_s > OLD_S;
    this.canvas.classList.toggle("old", this.old);
    if (!this.preview) setText(this.note, this.isLine ? "Choose one of the line's cameras above to see its picture" : "No picture from this camera yet");
    else if (answer) setText(this.note, this.old ? `This picture is ${duration(answer.age_s)} old` : "");
    if (answer?.still || !this.preview) this.redraw();
    return Boolean(answer?.still);
  }

  paint() {
    if (!this.preview) return;
    const { context, coil, defects } = this;
    const { still, image } = this.preview;
    // True proportions where the picture is long enough; else it is stretched to fill the width.
    const rows = Math.min((still.width * this.width) / this.height, FILM_PX * still.step);
    const first = Math.max(0, still.row1 - rows);
    this.rowsShown = rows;
    this.frame(alongAxis(first, first + rows, coil?.scale), acrossAxis(0, still.width, coil?.scale));
    const x = this.x(still.row0);
    context.drawImage(image, x, this.top, this.x(still.row1) - x, this.y(image.height * still.step) - this.top);
    if (!defects || coil?.coil !== this.preview.coil) return;
    const margin = 0.3 * this.rem;
    context.lineWidth = Math.max(1.5, this.rem / 8);
    for (const i of defects.where((i) => defects.row1(i) > Math.max(first, still.row0) && defects.row0(i) < still.row1).slice(-MAX_OUTLINES)) {
      // One that is still passing has grown since its alarm.
      const x0 = Math.max(this.x(defects.row0(i)), 0);
      const x1 = this.x(defects.isOpen(i) ? still.row1 : Math.min(defects.row1(i), still.row1));
      const [y0, y1] = [this.y(defects.col0(i)), this.y(defects.col1(i))];
      context.strokeStyle = colour(SEVERITIES[defects.severity(i)]);
      context.setLineDash(defects.isOpen(i) ? [6, 4] : []);
      context.strokeRect(x0 - margin, y0 - margin, x1 - x0 + 2 * margin, y1 - y0 + 2 * margin);
    }
    paintGaps(this, coil.gaps, (row) => this.x(row));
  }
}
