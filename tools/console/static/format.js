// Numbers and positions as people read them. A `scale` has mm_per_row and mm_per_col, either of which may be null.

export const SEVERITIES = ["minor", "major", "critical"];

const formats = new Map();
export function number(value, digits = 0) {
  if (!formats.has(digits)) {
    formats.set(digits, new Intl.NumberFormat("en", { minimumFractionDigits: digits, maximumFractionDigits: digits }));
  }
  return formats.get(digits).format(value);
}

export const along = (rows, scale, digits = 2) =>
  scale?.mm_per_row ? `${number((rows * scale.mm_per_row) / 1000, digits)} m` : `${number(rows)} rows`;

export const across = (cols, scale) =>
  scale?.mm_per_col ? `${number(cols * scale.mm_per_col)} mm` : `${number(cols)} px`;

export function size(rows, cols, scale) {
  if (!(scale?.mm_per_row && scale.mm_per_col)) return `${number(rows)} × ${number(cols)} px`;
  const mm = (value) => number(value, value < 10 ? 1 : 0);
  return `${mm(rows * scale.mm_per_row)} × ${mm(cols * scale.mm_per_col)} mm`;
}

/** The area of one pixel, and its unit. */
export const pixelArea = (scale) =>
  scale?.mm_per_row && scale.mm_per_col ? [scale.mm_per_row * scale.mm_per_col, "mm²"] : [1, "px"];

export function area(pixels, scale) {
  const [each, unit] = pixelArea(scale);
  return `${number(pixels * each, pixels * each < 10 ? 1 : 0)} ${unit}`;
}

export const percent = (share, digits = 0) => `${number(100 * share, digits)}%`;
export const contrast = (share) => `${share < 0 ? "−" : "+"}${percent(Math.abs(share))}`;

/** Rounded down, so that a coil with a gap never shows as whole. */
export const coverage = (share) => (share === 1 ? "100%" : percent(Math.floor(share * 1e4 + 1e-6) / 1e4, 2));

export const capital = (text) => text.charAt(0).toUpperCase() + text.slice(1);
export const words = (name) => name.replaceAll("_", " ").replace(":", ": ").replace("@", " at ");
export const counted = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;

/** In the browser's time zone, in the order of ISO 8601. */
export const dateTime = (iso) => new Date(iso).toLocaleString("sv");

export function duration(seconds) {
  if (seconds < 120) return `${number(seconds)} s`;
  return seconds < 7200 ? `${number(seconds / 60)} min` : `${number(seconds / 3600)} h`;
}

export function rollMark(mark) {
  if (!mark.period_mm) return `every ${number(mark.period_rows)} rows`;
  return `${mark.roll ? `${mark.roll}, ` : ""}Ø ${number(mark.diameter_mm)} mm, every ${number(mark.period_mm)} mm`;
}

export const verdict = (review) => (review.verdict === "false" ? "Not a defect" : (review.class ?? "Real"));
