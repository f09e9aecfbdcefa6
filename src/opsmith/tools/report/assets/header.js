// The title, the headline figures, and what was lost.

import { element, find } from "./dom.js";
import { bytes, count, duration } from "./format.js";
import { largest, sum } from "./trace.js";

export function showHeader(trace) {
  find("#title").textContent = trace.title;
  find("#notes").textContent = trace.notes.join(" · ");
  const inferences = trace.kinds.filter((kind) => kind.role === "inference");
  const whose = (kind) => (inferences.length > 1 ? `, ${kind.model?.name ?? kind.name.split("::").at(-1)}` : "");
  const figures = [
    ...inferences.slice(0, 3).map((kind) => [`Median inference${whose(kind)}`, duration(kind.median)]),
    ["Inferences", count(sum(inferences, (kind) => kind.calls) || null)],
    ["Operators", count(trace.operators.length || null)],
    ["Peak arena", bytes(largest(trace.operators, (kind) => kind.arena) || null)],
    ["Static RAM", bytes(trace.staticBytes)],
    ["Length", duration(trace.duration)],
    ["Events", count(trace.events)],
  ];
  for (const [name, value] of figures) {
    if (value) find("#figures").append(element("div", {}, element("dt", {}, name), element("dd", {}, value)));
  }

  const { problems } = trace;
  find("#problems").hidden = !problems.length;
  find("#problems summary").append(element("b", {}, `Lost or unmatched (${count(problems.length)}): `), problems[0]);
  for (const problem of problems) find("#problems ul").append(element("li", {}, problem));
}
