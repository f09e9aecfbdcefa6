// Numbers as people read them. Each gives nothing for a figure that is unknown.

function scaled(value, step, units) {
  if (!Number.isFinite(value)) return "";
  let power = 0;
  while (power < units.length - 1 && Math.abs(value) >= 999.5 * step ** power) power++;
  const number = value / step ** power;
  const digits = (power === 0 && Number.isInteger(number)) || number >= 99.95 ? 0 : number >= 9.995 ? 1 : 2;
  return `${number.toFixed(digits)} ${units[power]}`.trim();
}

const TIME_UNITS = ["ns", "µs", "ms", "s"];

export const duration = (nanoseconds) => scaled(nanoseconds, 1000, TIME_UNITS);
export const bytes = (size) => scaled(size, 1024, ["B", "KiB", "MiB", "GiB"]);
export const metric = (value, unit) => scaled(value, 1000, ["", "k", "M", "G", "T"].map((prefix) => prefix + unit));
export const count = (number) => (Number.isFinite(number) ? number.toLocaleString("en") : "");
export const percent = (share) => (Number.isFinite(share) ? `${(100 * share).toFixed(1)}%` : "");
export const quantity = (value, unit) => (unit === "bytes" ? bytes(value) : `${+value.toPrecision(4)} ${unit}`.trim());

/** A time on an axis that reaches `last`, with the digits that tell it from one `step` further. */
export function instant(nanoseconds, step, last = nanoseconds) {
  const power = Math.min(Math.floor(Math.log10(Math.max(last, 1)) / 3), 3);
  const digits = Math.max(0, 3 * power - Math.floor(Math.log10(step)));
  return `${(nanoseconds / 1000 ** power).toFixed(digits)} ${TIME_UNITS[power]}`;
}
