// All that is known of what is chosen.

import { element, swatch } from "./dom.js";
import { bytes, count, duration, instant, metric, percent, quantity } from "./format.js";
import { follow, state } from "./selection.js";
import { NEUTRAL, sum } from "./trace.js";

function facts(title, pairs) {
  const known = pairs.filter(([, value]) => value);
  const list = element("dl");
  for (const [key, value] of known) {
    list.append(element("dt", { title: key }, key), element("dd", {}, value));
  }
  return known.length ? [element("h4", {}, title), list] : [];
}

function ofKind(kind, trace) {
  const [shortest, longest] = [kind.minimum, kind.maximum].map(duration);
  return facts("All calls", [
    ["type", kind.type],
    ["median", duration(kind.median)],
    ["range", shortest !== longest && `${shortest} to ${longest}`],
    ["total", `${duration(kind.total)} in ${count(kind.calls)} ${kind.calls === 1 ? "call" : "calls"}`],
    ["own time", kind.own !== kind.total && duration(kind.own)],
    ["share", kind.role === "operator" && percent(kind.time / trace.operatorTime)],
    ["arithmetic", kind.flopRate && `${metric(kind.node.flops, "FLOP")} at ${metric(kind.flopRate, "FLOP/s")}`],
    ["traffic", kind.byteRate && `${bytes(kind.node.traffic)} at ${metric(kind.byteRate, "B/s")}`],
  ]);
}

function ofType(type, trace) {
  const kinds = trace.operators.filter((kind) => kind.type === type);
  return facts("All of this type", [
    ["operators", count(kinds.length)],
    ["calls", count(sum(kinds, (kind) => kind.calls))],
    ["total", duration(sum(kinds, (kind) => kind.total))],
    ["share", percent(sum(kinds, (kind) => kind.time) / trace.operatorTime)],
  ]);
}

function ofNode(node) {
  const described = ({ name, dtype, shape, nbytes, quantization }) => [
    name,
    [`${dtype} ${shape}`.trim(), bytes(nbytes), quantization].filter(Boolean).join(", "),
  ];
  const isShortened = node.label !== node.name && !node.facts.some(([key]) => key === "layers");
  return [
    ...facts("In the model", [["type", !node.kind && node.type], ["name", isShortened && node.name], ...node.facts]),
    ...facts("Inputs", node.inputs.map(described)),
    ...facts("Weights", node.weights.map(described)),
    ...facts("Outputs", node.outputs.map(described)),
  ];
}

function ofSlice({ row, index }, trace) {
  const [entered, exited = {}] = [row.entered, row.exited].map((numbers) => trace.arguments[numbers[index]]);
  const changed = Object.entries(exited).filter(([key, value]) => entered[key] !== value);
  const length = duration(row.durations[index]);
  return facts("This call", [
    ["event", row.kinds[index].name],
    ["thread", row.thread.name],
    ["start", instant(row.starts[index], 1)],
    ["ts", trace.origin && `${(trace.origin + row.starts[index] / 1000).toFixed(3)} µs`],
    ["duration", row.exited[index] >= 0 ? length : `over ${length}: it never ended`],
    ...Object.entries(entered),
    ...changed.map(([key, value]) => [`${key} at exit`, value]),
  ]);
}

function ofFrame({ row, index }) {
  return facts("On this call path", [
    ["calls", count(row.calls[index])],
    ["total", duration(row.durations[index])],
    ["own time", duration(row.own[index])],
    ["share of the thread", percent(row.durations[index] / row.thread.flame[0].ends.at(-1))],
  ]);
}

function ofSample({ series, index }) {
  const value = series.values[index];
  return facts("This sample", [
    ["time", instant(series.times[index], 1)],
    ["value", series.unit === "bytes" ? `${count(value)} B` : quantity(value, series.unit)],
    ["capacity", series.capacity && quantity(series.capacity, series.unit)],
  ]);
}

export function showDetails(box, trace) {
  function fill() {
    const { kind, node, type, slice, frame, sample } = state.chosen;
    const title = kind?.label ?? (node && (node.label || node.type)) ?? type ?? sample?.series.name;
    if (title === undefined) {
      return box.replaceChildren(element("p", { class: "empty" }, "Click a bar, a row or a node to see it here."));
    }
    const colour = (kind ?? trace.operators.find((it) => it.type === type))?.colour ?? NEUTRAL;
    // What was clicked comes first.
    const call = slice ? ofSlice(slice, trace) : [];
    const isFromTimeline = state.source?.field === "slice";
    box.replaceChildren(
      element("h3", {}, swatch(colour), title),
      ...(isFromTimeline ? call : []),
      ...(frame && state.source?.field === "frame" ? ofFrame(frame) : []),
      ...(sample ? ofSample(sample) : []),
      ...(type === undefined ? [] : ofType(type, trace)),
      ...(kind ? ofKind(kind, trace) : []),
      ...(node ? ofNode(node) : []),
      ...(isFromTimeline ? [] : call),
    );
    box.scrollTop = 0;
  }
  follow((change) => change === "chosen" && fill());
  fill();
}
