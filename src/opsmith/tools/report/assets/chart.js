// Tracks under one zoomable axis of time, on a canvas. The timeline and the flame graph are both this.

import { element, tip } from "./dom.js";
import { duration, quantity } from "./format.js";
import { steer } from "./gestures.js";
import { choose, follow, state } from "./selection.js";
import { bisect, sum } from "./trace.js";
import { AXIS, paintAxis } from "./tracks.js";

const SHORTEST_VIEW = 20; // nanoseconds
const CLEAR_WIDTH = 6; // pixels

/** Between times and pixels. */
class Scale {
  width = 1;

  constructor(extent) {
    this.extent = Math.max(extent, SHORTEST_VIEW);
    this.show(0, this.extent);
  }

  x = (time) => ((time - this.from) / (this.to - this.from)) * this.width;
  time = (x) => this.from + (x / this.width) * (this.to - this.from);
  clamped = (time) => Math.min(Math.max(this.x(time), -4), this.width + 4);

  /** The nearest length that may be shown. */
  allowed = (length) => Math.min(Math.max(length, SHORTEST_VIEW, this.extent * 1e-12), this.extent);

  show(from, to) {
    const length = this.allowed(to - from);
    this.from = Math.min(Math.max((from + to - length) / 2, 0), this.extent - length);
    this.to = this.from + length;
  }
}

export class Chart {
  /** `field` is what its bars are called in the selection. */
  constructor(box, tracks, extent, field) {
    Object.assign(this, { box, tracks, field, scale: new Scale(extent), canvas: element("canvas") });
    const spacer = element("div", { style: `height: ${AXIS + sum(tracks, (track) => track.height)}px` });
    box.append(element("div", { class: "pin" }, this.canvas), spacer);
    steer(box, this);
    box.addEventListener("scroll", () => this.redraw());
    new ResizeObserver(() => this.paint()).observe(box);
    matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => this.redraw());
    follow((change) => {
      if (change === "chosen" && state.source !== this && state.chosen.kind) this.reveal(state.chosen.kind);
      this.redraw();
    });
  }

  show(from, to) {
    this.scale.show(from, to);
    this.redraw();
  }

  fit() {
    this.show(0, this.scale.extent);
  }

  zoom(factor, x) {
    const { scale } = this;
    const length = scale.allowed((scale.to - scale.from) / factor);
    const from = scale.time(x) - (length * x) / scale.width;
    this.show(from, from + length);
  }

  pan(x, y) {
    this.box.scrollTop -= y;
    this.show(this.scale.time(-x), this.scale.time(this.scale.width - x));
  }

  frame({ row, index } = state.chosen[this.field] ?? {}) {
    if (!row) return;
    const margin = row.durations[index] * 0.02;
    this.show(row.starts[index] - margin, row.ends[index] + margin);
  }

  step(direction) {
    const { row = this.tracks.find((it) => it.rows)?.rows[0], index = -direction } = state.chosen[this.field] ?? {};
    const bar = { row, index: index + direction };
    if (!row?.kinds[bar.index]) return;
    choose({ kind: row.kinds[bar.index], [this.field]: bar }, this);
    this.bringIntoView(bar);
  }

  click(x, y) {
    choose(this.at(x, y) ?? {}, this);
  }

  hover(x, y, event) {
    const { kind, sample, [this.field]: bar } = this.at(x, y) ?? {};
    this.box.style.cursor = kind ? "pointer" : "";
    if (kind) tip(event, kind.label, [kind.type, duration(bar.row.durations[bar.index])].filter(Boolean).join(" · "));
    else if (sample) tip(event, sample.series.name, quantity(sample.series.values[sample.index], sample.series.unit));
    else tip();
  }

  at(x, y) {
    let offset = y + this.box.scrollTop - AXIS;
    for (const track of y < AXIS ? [] : this.tracks) {
      if (offset < track.height) return track.at(this.scale, x, offset);
      offset -= track.height;
    }
  }

  /** Mark a bar of a kind that was chosen elsewhere: the first in view, or else the first. */
  reveal(kind) {
    const rows = this.tracks.flatMap((track) => track.rows ?? []);
    for (const from of [this.scale.from, 0]) {
      const bars = rows.map((row) => ({ row, index: row.kinds.indexOf(kind, bisect(row.ends, from)) }));
      const start = (bar) => bar.row.starts[bar.index];
      const [first] = bars.filter((bar) => bar.index >= 0).sort((a, b) => start(a) - start(b));
      if (!first) continue;
      state.chosen[this.field] = first;
      return this.bringIntoView(first);
    }
  }

  /** One that is too thin to see is shown with what lies around it, within its parent. */
  bringIntoView({ row, index }) {
    const { scale, box } = this;
    const [start, end] = [row.starts[index], row.ends[index]];
    const track = this.tracks.find((it) => it.rows?.includes(row));
    const middle = (start + end) / 2;
    if (box.clientWidth && scale.x(end) - scale.x(start) < CLEAR_WIDTH) {
      const above = track.rows[track.rows.indexOf(row) - 1];
      const parent = above ? bisect(above.ends, end) : -1;
      const length = ((end - start) * scale.width) / CLEAR_WIDTH;
      const [first, last] = above?.starts[parent] <= start ? [above.starts[parent], above.ends[parent]] : [0, Infinity];
      const from = Math.max(Math.min(middle - length / 2, last - length), first);
      this.show(from, Math.min(from + length, last));
    } else if (end < scale.from || start > scale.to) {
      const half = (scale.to - scale.from) / 2;
      this.show(middle - half, middle + half);
    }
    const y = sum(this.tracks.slice(0, this.tracks.indexOf(track)), (it) => it.height) + track.offsetOf(row);
    if (y < box.scrollTop || y + 2 * AXIS > box.scrollTop + box.clientHeight) box.scrollTop = y - box.clientHeight / 2;
  }

  redraw() {
    this.request ??= requestAnimationFrame(() => {
      this.request = null;
      this.paint();
    });
  }

  paint() {
    const { box, canvas, scale } = this;
    const [width, height] = [box.clientWidth, box.clientHeight];
    if (!width) return;
    scale.width = width;
    Object.assign(canvas, { width: width * devicePixelRatio, height: height * devicePixelRatio });
    Object.assign(canvas.style, { width: `${width}px`, height: `${height}px` });
    const style = getComputedStyle(box);
    const theme = { font: style.fontFamily };
    for (const name of ["ink", "faint", "rule", "raised", "accent"]) theme[name] = style.getPropertyValue(`--${name}`);
    const pen = canvas.getContext("2d");
    pen.scale(devicePixelRatio, devicePixelRatio);
    pen.textBaseline = "middle";

    const brush = { pen, theme, scale, height };
    paintAxis(brush, true);
    let top = AXIS - box.scrollTop;
    for (const track of this.tracks) {
      if (top + track.height > 0 && top < height) track.paint(brush, top);
      top += track.height;
    }
    paintAxis(brush, false);
    Object.assign(box.dataset, { from: scale.from, to: scale.to });
  }
}
