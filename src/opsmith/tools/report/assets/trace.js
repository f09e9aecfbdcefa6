// The page's content, unpacked and linked. A kind is all the slices of one thing, such as the calls of an operator.

import { find } from "./dom.js";

// Light enough for dark labels in both themes.
const PALETTE = [
  "#7fb2f5", "#f5b066", "#7ed0a5", "#c4a3f0", "#f29aa3", "#6fd0de", "#e3d26f", "#f0a3d6", "#aed47a", "#a5adf5",
  "#d9b596", "#8fc4c0",
];
export const NEUTRAL = "#b9c3d2";

export const sum = (items, value) => items.reduce((total, item) => total + (value(item) ?? 0), 0);
export const largest = (items, value) => items.reduce((most, item) => Math.max(most, value(item) ?? 0), 0);

export function grouped(items, key) {
  const groups = new Map();
  for (const item of items) (groups.get(key(item)) ?? groups.set(key(item), []).get(key(item))).push(item);
  return groups;
}

/** The first position whose value is at least `wanted`. */
export function bisect(values, wanted, low = 0) {
  for (let high = values.length; low < high; ) {
    const middle = (low + high) >> 1;
    if (values[middle] < wanted) low = middle + 1;
    else high = middle;
  }
  return low;
}

export async function loadTrace() {
  const packed = Uint8Array.from(atob(find("#content").textContent), (letter) => letter.charCodeAt(0));
  const trace = await new Response(new Blob([packed]).stream().pipeThrough(new DecompressionStream("gzip"))).json();
  for (const series of trace.series) series.times = accumulated(series.gaps);
  for (const model of trace.models) {
    for (const node of model.nodes) Object.assign(node, { model, label: labelOf(node) });
    dropCommonRoot(model.nodes.filter((node) => node.role === "operator" && node.label.includes("/")));
  }
  for (const kind of trace.kinds) link(kind, trace.models);
  for (const thread of trace.threads) {
    for (const row of [...thread.rows, ...thread.flame]) {
      row.thread = thread;
      row.starts = accumulated(row.gaps);
      row.ends = row.starts.map((start, index) => start + row.durations[index]);
      row.kinds = row.kinds.map((number) => trace.kinds[number]);
    }
  }
  trace.operators = trace.kinds.filter((kind) => kind.role === "operator");
  for (const kind of trace.kinds) {
    kind.time = trace.isRepeated && kind.role === "operator" ? kind.median * kind.calls : kind.own; // for shares
  }
  trace.operatorTime = sum(trace.operators, (kind) => kind.time);
  paint(trace);
  return trace;
}

function accumulated(gaps) {
  let time = 0;
  return Float64Array.from(gaps, (gap) => (time += gap));
}

/** Of TFLite's list of names for a fused operator, the first; and of a path, not an end that only repeats the type. */
function labelOf({ name, type }) {
  const first = name.match(/^[\w./:-]+(?=;)/)?.[0] ?? name;
  const letters = (text) => text.toLowerCase().replace(/[^a-z]/g, "");
  const [, path, end] = first.match(/^(.+)\/(\w+)$/) ?? [];
  return path && letters(end) === letters(type.split("+")[0]) ? path : first;
}

/** A folder that most paths begin with, such as the model's name, only hides what tells them apart. */
function dropCommonRoot(nodes) {
  for (const [root, members] of grouped(nodes, (node) => node.label.match(/^\/?[^/]+\/(?=.)/)?.[0])) {
    if (!root || members.length < Math.max(0.8 * nodes.length, 4)) continue;
    for (const node of members) node.label = node.label.slice(root.length);
  }
}

function link(kind, models) {
  kind.model = models[kind.model];
  const node = (kind.node = kind.model?.nodes[kind.node]);
  kind.label = node?.label || kind.name.replace(/^(MODEL|instr|SCOPE)::/, "");
  kind.type = kind.type.replace(/^tvmgen_.*?_(?=fused_)/, "");
  kind.words = `${node?.name ?? ""}\n${kind.name}\n${kind.type}`.toLowerCase();
  if (!node) return;
  node.kind = kind;
  const size = (tensors) => (tensors.some((it) => it.nbytes === null) ? undefined : sum(tensors, (it) => it.nbytes));
  kind.weights = size(node.weights);
  kind.output = size(node.outputs);
  const rate = (amount) => (amount && kind.median ? (amount / kind.median) * 1e9 : undefined);
  kind.flopRate = rate(node.flops);
  kind.byteRate = rate(node.traffic);
}

/** Operators of a type share a colour. What takes most time gets the most distinct ones. */
function paint(trace) {
  const coloured = trace.kinds.filter((kind) => kind.role !== "inference");
  const families = [...grouped(coloured, (kind) => kind.type || kind.name).values()];
  const weights = new Map(families.map((family) => [family, sum(family, (kind) => kind.time)]));
  families.sort((a, b) => !a[0].type - !b[0].type || weights.get(b) - weights.get(a));
  for (const kind of trace.kinds) kind.colour = NEUTRAL;
  families.forEach((family, rank) => family.forEach((kind) => (kind.colour = PALETTE[rank % PALETTE.length])));
}
