// A model's graph, which Python has laid out. The stronger a node's colour, the more time it takes.

import { element, shape, tip } from "./dom.js";
import { duration } from "./format.js";
import { steer } from "./gestures.js";
import { choose, follow, isChosen, state } from "./selection.js";
import { largest } from "./trace.js";

const PADDING = 16;
const LEGIBLE = 0.35; // the scale under which text is left out
const READABLE = 0.85; // the least scale at which a graph opens, or a chosen node is shown

const cut = (text, length) => (text.length > length ? `${text.slice(0, length - 1)}…` : text);
const tail = (text, length) => (text.length > length ? `…${text.slice(1 - length)}` : text);

export class GraphView {
  constructor(section, models, nodeSize) {
    Object.assign(this, { models, nodeSize, svg: section.querySelector("svg"), menu: section.querySelector("select") });
    this.menu.append(...models.map((model) => element("option", {}, model.name)));
    this.menu.hidden = models.length < 2;
    this.menu.addEventListener("change", () => this.open(models[this.menu.selectedIndex]));
    steer(this.svg, this);
    this.open(models[0]);
    new ResizeObserver(() => {
      this.pan((this.svg.clientWidth - this.width) / 2, 0);
      this.width = this.svg.clientWidth;
    }).observe(this.svg);
    follow((change) => {
      const { node, kind } = state.chosen;
      const model = node?.model ?? kind?.model;
      if (model !== this.model && models.includes(model)) this.open(model);
      if (change === "chosen" && node && state.source !== this) this.bringIntoView(node);
      this.mark();
    });
  }

  open(model) {
    this.model = model;
    this.menu.selectedIndex = this.models.indexOf(model);
    const slowest = largest(model.nodes, (node) => node.kind?.time) || 1;
    this.edges = model.edges.map((edge) => shape("path", { class: "edge", d: this.route(edge) }));
    this.nodes = model.nodes.map((node, number) => this.drawn(node, number, slowest));
    this.layer = shape("g");
    for (const it of [...this.edges, ...this.nodes]) this.layer.append(it);
    this.svg.replaceChildren(this.layer);
    this.width = this.svg.clientWidth;
    const { left, right, top } = this.bounds();
    this.scale = Math.min(1, this.width / (right - left));
    this.bringIntoView(model.nodes.reduce((a, b) => (b.y < a.y ? b : a)));
    this.place(this.scale, this.x, -top * this.scale);
    this.mark();
  }

  route({ from, to, bends }) {
    const half = this.nodeSize[1] / 2;
    const [source, target] = [this.model.nodes[from], this.model.nodes[to]];
    let [x, y] = [source.x, source.y + half];
    let path = `M${x} ${y}`;
    for (const [nextX, centre] of [...bends, [target.x, target.y]]) {
      const middle = (y + centre - half) / 2;
      path += `C${x} ${middle} ${nextX} ${middle} ${nextX} ${centre - half}V${centre + half}`;
      [x, y] = [nextX, centre + half];
    }
    return path;
  }

  drawn(node, number, slowest) {
    const [width, height] = this.nodeSize;
    const { kind, role } = node;
    const outline = { width, height, rx: role === "operator" ? 6 : height / 2 };
    const inset = role === "operator" ? 9 : 16;
    const size = (node.outputs[0] ?? node.inputs[0])?.shape ?? "";
    const time = duration(kind?.median);
    const [title, subtitle] = role === "operator" ? [kind?.type ?? node.type, node.label || size] : [node.label, size];
    return shape(
      "g",
      { class: "node", "data-number": number, transform: `translate(${node.x - width / 2} ${node.y - height / 2})` },
      shape("rect", { class: "box", ...outline }),
      kind && shape("rect", { ...outline, fill: kind.colour, opacity: 0.12 + (0.5 * kind.time) / slowest }),
      shape("text", { class: "type", x: inset, y: 17 }, cut(title, 18)),
      shape("text", { x: inset, y: 31 }, tail(subtitle, time ? 18 : 25)),
      time && shape("text", { class: "time", x: width - 8, y: 31 }, time),
    );
  }

  mark() {
    const { nodes, edges } = this.model;
    nodes.forEach((node, number) => {
      const { classList } = this.nodes[number];
      classList.toggle("chosen", node === state.chosen.node || Boolean(node.kind && isChosen(node.kind)));
      const text = node.kind?.words ?? `${node.name}\n${node.type}`.toLowerCase();
      classList.toggle("unwanted", !text.includes(state.query));
    });
    edges.forEach(({ from, to }, number) => {
      this.edges[number].classList.toggle("chosen", [nodes[from], nodes[to]].includes(state.chosen.node));
    });
  }

  bounds() {
    const { x, y, width, height } = this.layer.getBBox();
    return { left: x - PADDING, right: x + width + PADDING, top: y - PADDING, bottom: y + height + PADDING };
  }

  place(scale, x, y) {
    Object.assign(this, { scale, x, y });
    this.layer.setAttribute("transform", `translate(${x} ${y}) scale(${scale})`);
    this.layer.classList.toggle("distant", scale < LEGIBLE);
  }

  centre(scale, x, y) {
    this.place(scale, this.svg.clientWidth / 2 - x * scale, this.svg.clientHeight / 2 - y * scale);
  }

  bringIntoView(node) {
    const scale = Math.max(this.scale, READABLE);
    const { left, right } = this.bounds();
    const slack = Math.max((right - left - this.svg.clientWidth / scale) / 2, 0); // no further than its sides
    const middle = (left + right) / 2;
    this.centre(scale, Math.min(Math.max(node.x, middle - slack), middle + slack), node.y);
  }

  fit() {
    const { left, right, top, bottom } = this.bounds();
    const scale = Math.min(1, this.svg.clientWidth / (right - left), this.svg.clientHeight / (bottom - top));
    this.centre(scale, (left + right) / 2, (top + bottom) / 2);
  }

  frame() {
    if (state.chosen.node?.model === this.model) this.bringIntoView(state.chosen.node);
  }

  step(direction) {
    const node = this.model.nodes[this.model.nodes.indexOf(state.chosen.node) + direction];
    if (node) choose({ node });
  }

  zoom(factor, x, y) {
    const ratio = Math.min(Math.max(this.scale * factor, 0.002), 3) / this.scale;
    this.place(this.scale * ratio, x + (this.x - x) * ratio, y + (this.y - y) * ratio);
  }

  pan(x, y) {
    this.place(this.scale, this.x + x, this.y + y);
  }

  under(event) {
    return this.model.nodes[event.target.closest(".node")?.dataset.number];
  }

  click(_x, _y, event) {
    choose({ node: this.under(event) }, this);
  }

  hover(_x, _y, event) {
    const node = this.under(event);
    if (node) tip(event, node.label || node.kind?.label || node.type, node.type, duration(node.kind?.median));
    else tip();
  }
}
