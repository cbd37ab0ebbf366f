// All the defects of one inspection, as views on one buffer. The layout is RECORD in tools/store/table.py.

import { coilPath, request } from "./api.js";

const BYTES = 56;

export class Defects {
  count = 0;
  seq = 0;
  classes = [null];
  /** The furthest row of any, and how many there are of each severity. */
  lastRow = 0;
  bySeverity = [0, 0, 0];

  constructor(inspection) {
    this.inspection = inspection;
    this.#allocate(0);
  }

  /** Fetches what has changed. Open defects always come again, since they grow or merge away. */
  async update() {
    const buffer = await (await request(`${coilPath(this.inspection)}/defects`, { after: this.seq })).arrayBuffer();
    const start = 4 + new DataView(buffer).getUint32(0, true);
    Object.assign(this, JSON.parse(new TextDecoder().decode(buffer.slice(4, start))));
    for (let i = this.count - 1; i >= 0; i--) {
      if (!this.isOpen(i)) continue;
      this.count--;
      this.bytes.copyWithin(i * BYTES, this.count * BYTES, (this.count + 1) * BYTES);
    }
    const fresh = new Uint8Array(buffer, start);
    const used = this.count * BYTES;
    if (used + fresh.length > this.bytes.length) this.#allocate(2 * used + fresh.length);
    this.bytes.set(fresh, used);
    this.count += fresh.length / BYTES;
    this.bySeverity = [0, 0, 0];
    for (let i = 0; i < this.count; i++) {
      this.bySeverity[this.severity(i)]++;
      this.lastRow = Math.max(this.lastRow, this.row1(i));
    }
  }

  row0(i) { return this.f64[7 * i]; }
  row1(i) { return this.f64[7 * i + 1]; }
  number(i) { return this.u32[14 * i + 6]; }
  col0(i) { return this.u32[14 * i + 7]; }
  col1(i) { return this.u32[14 * i + 8]; }
  area(i) { return this.f32[14 * i + 9]; }
  severity(i) { return this.bytes[BYTES * i + 40]; }
  isOpen(i) { return this.bytes[BYTES * i + 41] === 1; }
  classIndex(i) { return this.u32[14 * i + 10] >>> 16; }
  contrast(i) { return this.f32[14 * i + 11]; }
  side(i) { return this.bytes[BYTES * i + 48] ? "bottom" : "top"; }

  /** Greater for a worse defect: by severity, then by area. */
  badness(i) { return this.severity(i) * 2 ** 40 + this.area(i); }

  /** The indices that pass a test. */
  where(test) {
    const found = new Uint32Array(this.count);
    let count = 0;
    for (let i = 0; i < this.count; i++) if (test(i)) found[count++] = i;
    return found.subarray(0, count);
  }

  indexOf(number) { return this.where((i) => this.number(i) === number)[0]; }

  #allocate(length) {
    const bytes = new Uint8Array(length);
    bytes.set(this.bytes ?? []);
    const buffer = bytes.buffer;
    Object.assign(this, { bytes, f64: new Float64Array(buffer), u32: new Uint32Array(buffer), f32: new Float32Array(buffer) });
  }
}

/** The `count` indices with the greatest score, greatest first, without sorting them all. */
export function top(indices, count, score) {
  let best = [];
  let floor = -Infinity;
  const trim = () => best.sort((a, b) => b[0] - a[0]).slice(0, count);
  for (let k = indices.length - 1; k >= 0; k--) {
    const value = score(indices[k]);
    if (value > floor && best.push([value, indices[k]]) > 4 * count) floor = (best = trim()).at(-1)[0];
  }
  return trim().map(([, index]) => index);
}
