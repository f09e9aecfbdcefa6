// Puts the views together.

import { Chart } from "./chart.js";
import { showDetails } from "./details.js";
import { element, find } from "./dom.js";
import { GraphView } from "./graph.js";
import { showHeader } from "./header.js";
import { choose, search } from "./selection.js";
import { showTotals } from "./totals.js";
import { largest, loadTrace } from "./trace.js";
import { BarTrack, SeriesTrack } from "./tracks.js";

/** Threads that run models come first, with their arenas, the load and the memory beneath them. */
function timelineTracks({ threads, series }) {
  const bars = (thread) => new BarTrack(thread.name, thread.rows, "slice");
  const plots = (isArena) => series.filter((it) => it.isArena === isArena).map((it) => new SeriesTrack(it));
  const [models, rest] = [true, false].map((wanted) => threads.filter((it) => runsModels(it) === wanted).map(bars));
  const quantities = [...plots(true), ...plots(false)];
  return models.length ? [...models, ...quantities, ...rest] : [...rest, ...quantities];
}

const runsModels = (thread) => thread.flame.some((row) => row.kinds.some((kind) => kind.role !== "other"));
const busyTime = (thread) => thread.flame[0].ends.at(-1);

function showFlames({ threads }) {
  const tracks = threads.map((thread) => new BarTrack(thread.name, thread.flame, "frame"));
  new Chart(find("#flame"), tracks, largest(threads, busyTime), "frame");
}

/** The inference of median length, among those that finished. */
function typicalInference({ threads }) {
  const bars = threads.flatMap((thread) => thread.rows).flatMap((row) => row.kinds.map((_, index) => ({ row, index })));
  const finished = bars.filter(({ row, index }) => row.kinds[index].role === "inference" && row.exited[index] >= 0);
  return finished.sort((a, b) => a.row.durations[a.index] - b.row.durations[b.index])[finished.length >> 1];
}

function showTimeline(trace) {
  const chart = new Chart(find("#timeline .chart"), timelineTracks(trace), trace.duration, "slice");
  if (!chart.tracks.length) chart.box.replaceChildren(element("p", { class: "empty" }, "The trace has no times."));
  const typical = typicalInference(trace);
  find("#typical").hidden = !typical;
  find("#typical").addEventListener("click", () => chart.frame(typical));
  find("#timeline .reset").addEventListener("click", () => chart.fit());
  if (trace.isRepeated) chart.frame(typical);
  chart.box.focus({ preventScroll: true, focusVisible: false });
}

function showGraph({ models, nodeSize }) {
  const drawable = models.filter((model) => model.nodes.length);
  find("#graph").hidden = !drawable.length;
  if (!drawable.length) return;
  const graph = new GraphView(find("#graph"), drawable, nodeSize);
  find("#graph .reset").addEventListener("click", () => graph.fit());
}

function setUpTabs(trace) {
  const tabs = [...document.querySelectorAll("[role=tab]")];
  function open(chosen) {
    for (const tab of tabs) {
      tab.ariaSelected = tab === chosen;
      find(`#${tab.getAttribute("aria-controls")}`).hidden = tab !== chosen;
    }
  }
  for (const tab of tabs) tab.addEventListener("click", () => open(tab));
  find("#operators-tab").hidden = find("#types-tab").hidden = !trace.operators.length;
  open(find(trace.operators.length ? "#operators-tab" : "#flame-tab"));
  find("#totals").hidden = !trace.kinds.length;
}

function setUpControls() {
  for (const button of document.querySelectorAll(".enlarge")) {
    button.addEventListener("click", () => {
      button.textContent = button.closest("section").classList.toggle("enlarged") ? "Restore" : "Enlarge";
    });
  }
  find("#search").addEventListener("input", (event) => search(event.target.value));
  addEventListener("keydown", (event) => {
    if (event.key !== "Escape") return;
    if (find(".enlarged")) find(".enlarged .enlarge").click();
    else choose({});
  });
}

const loaded = await loadTrace();
loaded.threads.sort((a, b) => busyTime(b) - busyTime(a));
showHeader(loaded);
setUpTabs(loaded);
setUpControls();
showTimeline(loaded);
showFlames(loaded);
showTotals(loaded);
showGraph(loaded);
showDetails(find("#details .content"), loaded);
document.body.dataset.ready = "";
