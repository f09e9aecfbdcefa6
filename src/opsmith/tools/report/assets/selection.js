// What is chosen and what is searched for, which every view follows.

const listeners = [];

/**
 * `chosen` may have a `kind`, a graph's `node`, an operator `type`, a `slice` of the timeline or a `frame` of the flame
 * graph (each a row and an index), and a `sample` of a series. `source` is the view where it was chosen.
 */
export const state = { chosen: {}, source: null, query: "" };

export const follow = (listener) => listeners.push(listener);
export const isWanted = (kind) => kind.words.includes(state.query);
export const isChosen = (kind) => kind === state.chosen.kind || kind.type === state.chosen.type;

export function choose(chosen, source = null) {
  state.chosen = { node: chosen.kind?.node, kind: chosen.node?.kind, ...chosen };
  state.source = source;
  for (const listener of listeners) listener("chosen");
}

export function search(text) {
  state.query = text.trim().toLowerCase();
  for (const listener of listeners) listener("query");
}
