// A table that sorts by any column, and follows the search and the selection.

import { element } from "./dom.js";
import { count } from "./format.js";
import { choose, follow, isWanted, state } from "./selection.js";

const MOST_ROWS = 1000;

export class Table {
  /**
   * A column has a `title`, a `value` to sort by, and may have `show(value, item)` and the class `style`.
   * `choice(item)` is what a click on a row selects. Columns with nothing in them are left out.
   */
  constructor(box, items, columns, choice, sortedBy) {
    Object.assign(this, { box, items, choice });
    this.columns = columns.filter((column) => items.some((item) => (column.value(item) ?? "") !== ""));
    this.order = { column: columns.find((column) => column.title === sortedBy), direction: -1 };
    follow((change) => (change === "query" ? this.fill() : this.mark()));
    this.fill();
  }

  sortBy(column) {
    const first = column.style || column.title === "#" ? 1 : -1;
    this.order = { column, direction: column === this.order.column ? -this.order.direction : first };
    this.fill();
    this.box.querySelector("[aria-sort] button").focus();
  }

  fill() {
    const { column, direction } = this.order;
    const collator = new Intl.Collator("en", { numeric: true });
    const compare = column.style ? collator.compare : (a, b) => a - b;
    const value = (item) => column.value(item) ?? (column.style ? "" : -1);
    const wanted = this.items.filter(isWanted).sort((a, b) => direction * compare(value(a), value(b)));
    this.rows = new Map(wanted.slice(0, MOST_ROWS).map((item) => [item, this.row(item)]));
    const head = element("thead", {}, element("tr", {}, ...this.columns.map((it) => this.heading(it))));
    this.box.replaceChildren(element("table", {}, head, element("tbody", {}, ...this.rows.values())));
    if (wanted.length > MOST_ROWS || !wanted.length) {
      const note = wanted.length ? `${count(wanted.length - MOST_ROWS)} more: sort or search for them.` : "No match.";
      this.box.append(element("p", { class: "empty" }, note));
    }
    this.mark(false);
  }

  heading(column) {
    const button = element("button", { title: column.help ?? "" }, column.title);
    button.addEventListener("click", () => this.sortBy(column));
    const cell = element("th", { class: column.style ?? "" }, button);
    if (column === this.order.column) cell.ariaSort = this.order.direction > 0 ? "ascending" : "descending";
    return cell;
  }

  row(item) {
    const cells = this.columns.map(({ value, show = (it) => `${it ?? ""}`, style }) => {
      const attributes = style ? { class: style, title: value(item) ?? "" } : {};
      return element("td", attributes, ...[show(value(item), item)].flat());
    });
    const row = element("tr", { tabindex: 0 }, ...cells);
    row.addEventListener("click", () => choose(this.choice(item), this));
    row.addEventListener("keydown", (event) => {
      const next = { Enter: row, ArrowDown: row.nextSibling, ArrowUp: row.previousSibling }[event.key];
      if (!next) return;
      event.preventDefault();
      next.focus();
      next.click();
    });
    return row;
  }

  mark(scrolls = state.source !== this) {
    for (const [item, row] of this.rows) {
      const isChosen = Object.entries(this.choice(item)).every(([key, value]) => state.chosen[key] === value);
      row.classList.toggle("chosen", isChosen);
      if (!isChosen || !scrolls) continue;
      const { scrollTop, clientHeight } = this.box;
      const isHidden = row.offsetTop < scrollTop + row.offsetHeight || row.offsetTop > scrollTop + clientHeight - 30;
      if (isHidden) this.box.scrollTop = row.offsetTop - clientHeight / 2;
    }
  }
}
