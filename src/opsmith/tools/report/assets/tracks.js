// Painting one track of a chart. The work follows the pixels in view, not the length of the trace.

import { duration, instant, quantity } from "./format.js";
import { isChosen, isWanted, state } from "./selection.js";
import { bisect, largest } from "./trace.js";

const HEADING = 20;
const ROW = 21;
const PLOT = 40;
const MARGIN = 6;
const LABEL_INK = "#141a24";
const NARROWEST_LABEL = 26;
const SHORTEST_SCRAP = 24; // characters
const TICK_SPACING = 110;
export const AXIS = 22;

function heading(brush, top, name, note) {
  const { pen, theme } = brush;
  pen.font = `600 11px ${theme.font}`;
  pen.fillStyle = theme.ink;
  pen.fillText(name, 12, top + HEADING / 2 + 1);
  const width = pen.measureText(name).width;
  pen.font = `11px ${theme.font}`;
  pen.fillStyle = theme.faint;
  pen.fillText(note, 20 + width, top + HEADING / 2 + 1);
}

/** A scrap of a layer's path says less than its type. */
function shortened(pen, { label, type }, room) {
  const width = pen.measureText(label).width;
  if (width <= room) return label;
  const kept = Math.floor((label.length * room) / width) - 2;
  if (type && kept < SHORTEST_SCRAP) return shortened(pen, { label: type }, room);
  if (kept < 3) return "";
  // Paths and dotted names differ at their ends.
  return /[/.]/.test(label) ? `…${label.slice(-kept)}` : `${label.slice(0, kept)}…`;
}

/** A thread's rows of bars. `field` is what a chosen one is called: "slice" or "frame". */
export class BarTrack {
  constructor(name, rows, field) {
    Object.assign(this, { name, rows, field, height: HEADING + rows.length * ROW + MARGIN });
  }

  offsetOf(row) {
    return HEADING + this.rows.indexOf(row) * ROW;
  }

  paint(brush, top) {
    heading(brush, top, this.name, "");
    this.rows.forEach((row, depth) => {
      const y = top + HEADING + depth * ROW;
      if (y + ROW > 0 && y < brush.height) this.paintRow(brush, row, y);
    });
  }

  paintRow({ pen, theme, scale }, row, y) {
    const isFocused = state.chosen.type !== undefined;
    for (let index = bisect(row.ends, scale.from); index < row.starts.length && row.starts[index] <= scale.to; ) {
      const kind = row.kinds[index];
      const left = Math.max(scale.x(row.starts[index]), -2);
      const width = Math.min(scale.x(row.ends[index]), scale.width + 2) - left;
      pen.globalAlpha = isWanted(kind) && (!isFocused || isChosen(kind)) ? 1 : 0.22;
      pen.fillStyle = kind.colour;
      pen.fillRect(left, y, width > 3 ? width - 1 : Math.max(width, 1), ROW - 1);
      if (width >= NARROWEST_LABEL) {
        const remark = row.exited?.[index] < 0 ? ", unfinished" : "";
        const whole = `${kind.label}  ${duration(row.durations[index])}${remark}`;
        const fits = pen.measureText(whole).width <= width - 10;
        pen.fillStyle = LABEL_INK;
        pen.fillText(fits ? whole : shortened(pen, kind, width - 8), Math.max(left, 0) + 4, y + ROW / 2);
      }
      // Whatever else ends within this pixel would not be seen.
      index = width >= 1 ? index + 1 : bisect(row.ends, scale.time(left + 1), index + 1);
    }
    pen.globalAlpha = 1;
    const chosen = state.chosen[this.field];
    if (chosen?.row !== row) return;
    const [left, right] = [row.starts, row.ends].map((times) => scale.clamped(times[chosen.index]));
    pen.strokeStyle = theme.ink;
    pen.lineWidth = 2;
    pen.strokeRect(left, y, Math.max(right - left - 1, 1), ROW - 1);
  }

  /** What is at a point. A bar too thin to hit is found from a little way off. */
  at(scale, x, y) {
    const row = this.rows[Math.floor((y - HEADING) / ROW)];
    for (const slack of row ? [0, 3] : []) {
      const index = bisect(row.ends, scale.time(x - slack));
      if (row.starts[index] <= scale.time(x + slack)) return { kind: row.kinds[index], [this.field]: { row, index } };
    }
  }
}

/** A quantity that keeps each value until the next. One that never changes takes a single line. */
export class SeriesTrack {
  constructor(series) {
    this.series = series;
    this.isConstant = series.values.every((value) => value === series.values[0]);
    this.height = HEADING + (this.isConstant ? 0 : PLOT + MARGIN);
    this.peak = series.values.reduce((a, b) => Math.max(a, b));
    this.low = -largest(series.values, (value) => -value);
    this.high = Math.max(series.capacity, this.peak, this.low + 1e-9);
  }

  paint(brush, top) {
    const { pen, theme, scale } = brush;
    const { name, unit, capacity, times, values } = this.series;
    const limit = capacity && unit === "bytes" ? ` of ${quantity(capacity, unit)}` : "";
    heading(brush, top, name, `${this.isConstant ? "constant at" : "peak"} ${quantity(this.peak, unit)}${limit}`);
    if (this.isConstant) return;
    const y = (value) => top + HEADING + (PLOT * (this.high - value)) / (this.high - this.low);
    let index = Math.max(bisect(times, scale.from) - 1, 0);
    const first = scale.clamped(times[index]);
    pen.beginPath();
    pen.moveTo(first, y(values[index]));
    while (index < times.length && times[index] <= scale.to) {
      // One stroke covers all the values in a pixel, so no peak is lost.
      const x = scale.clamped(times[index]);
      const next = bisect(times, scale.time(x + 1), index + 1);
      let [low, high] = [Infinity, -Infinity];
      for (; index < next; index++) [low, high] = [Math.min(low, values[index]), Math.max(high, values[index])];
      for (const value of [low, high, values[index - 1]]) pen.lineTo(x, y(value));
      pen.lineTo(scale.clamped(times[index] ?? scale.extent), y(values[index - 1]));
    }
    pen.strokeStyle = pen.fillStyle = theme.accent;
    pen.lineWidth = 1.2;
    pen.lineJoin = "round";
    pen.stroke();
    pen.lineTo(scale.clamped(times[index] ?? scale.extent), y(this.low));
    pen.lineTo(first, y(this.low));
    pen.globalAlpha = 0.16;
    pen.fill();
    pen.globalAlpha = 1;
  }

  at(scale, x) {
    const index = bisect(this.series.times, scale.time(x + 0.5)) - 1;
    if (index >= 0) return { sample: { series: this.series, index } };
  }
}

export function paintAxis({ pen, theme, scale, height }, isGrid) {
  const least = Math.max(((scale.to - scale.from) * TICK_SPACING) / scale.width, 1);
  const decade = 10 ** Math.floor(Math.log10(least));
  const step = [1, 2, 5, 10].map((factor) => factor * decade).find((it) => it >= least);
  pen.font = `11px ${theme.font}`;
  pen.fillStyle = theme.raised;
  if (!isGrid) pen.fillRect(0, 0, scale.width, AXIS);
  pen.fillStyle = isGrid ? theme.rule : theme.faint;
  for (let tick = 0; tick * TICK_SPACING <= scale.width; tick++) {
    const time = (Math.ceil(scale.from / step) + tick) * step;
    const x = Math.round(scale.x(time));
    const label = instant(time, step, scale.to);
    if (isGrid) pen.fillRect(x, AXIS, 1, height);
    else if (x + 4 + pen.measureText(label).width <= scale.width) pen.fillText(label, x + 4, AXIS / 2 + 1);
  }
}
