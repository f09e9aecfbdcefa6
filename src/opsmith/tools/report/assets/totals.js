// The tables of time and size: for each operator, each type of operator, and everything else.

import { element, find, swatch } from "./dom.js";
import { bytes, count, duration, metric, percent } from "./format.js";
import { Table } from "./table.js";
import { grouped, largest, sum } from "./trace.js";

const column = (title, key, show, help) => ({ title, value: (item) => item[key], show, help });
const words = (title, value) => ({ title, value, style: "text" });
const named = (title) => ({
  title,
  value: (item) => item.label,
  show: (label, item) => [swatch(item.colour), label],
  style: "text name",
});

function share(items, whole, help) {
  const most = largest(items, (item) => item.time) || 1;
  const meter = (item) => element("i", { style: `width: ${(100 * item.time) / most}%; background: ${item.colour}` });
  const show = (time, item) => [percent(time / whole), element("span", { class: "meter" }, meter(item))];
  return column("Share", "time", show, help);
}

const CALLS = column("Calls", "calls", count);
const MEDIAN = column("Median", "median", duration, "Of one call");
const TOTAL = column("Total", "total", duration, "Of all calls");
const SIZES = [column("Weights", "weights", (size) => bytes(size || null)), column("Output", "output", bytes)];
const OF_OPERATORS = "Of the time in all operators";

function types(operators) {
  return [...grouped(operators, (kind) => kind.type)].map(([type, kinds]) => {
    const item = { type, label: type, words: type.toLowerCase(), colour: kinds[0].colour, operators: kinds.length };
    for (const key of ["calls", "total", "time", "weights", "output"]) {
      if (kinds.some((kind) => kind[key] !== undefined)) item[key] = sum(kinds, (kind) => kind[key]);
    }
    return item;
  });
}

export function showTotals(trace) {
  const { operators, operatorTime } = trace;
  const operatorColumns = [
    column("#", "index", undefined, "Its op_idx"),
    named("Operator"),
    words("Type", (kind) => kind.type),
    words("Model", (kind) => (trace.models.length > 1 ? kind.model?.name : "")),
    ...(trace.isRepeated ? [MEDIAN] : [CALLS, MEDIAN, TOTAL]),
    share(operators, operatorTime, OF_OPERATORS),
    column("FLOP/s", "flopRate", (rate) => metric(rate, "")),
    column("Bytes/s", "byteRate", (rate) => metric(rate, "")),
    ...SIZES,
    column("Arena", "arena", bytes, "The most that was in use"),
  ];
  new Table(find("#operators"), operators, operatorColumns, (kind) => ({ kind }), "Share");

  const families = types(operators);
  const typeColumns = [named("Type"), column("Operators", "operators", count), CALLS, TOTAL];
  typeColumns.push(share(families, operatorTime, OF_OPERATORS), ...SIZES);
  new Table(find("#types"), families, typeColumns, ({ type }) => ({ type }), "Share");

  const others = trace.kinds.filter((kind) => kind.role !== "operator");
  const otherColumns = [named("Name"), CALLS, MEDIAN, TOTAL, column("Own", "own", duration, "Outside what it calls")];
  otherColumns.push(share(others, sum(trace.kinds, (kind) => kind.time), "Its own time, of all that was traced"));
  new Table(find("#others"), others, otherColumns, (kind) => ({ kind }), "Total");
}
