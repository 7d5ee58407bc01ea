// A table that can be filtered, sorted and paged, with those choices in the address. Only one page is ever drawn.

import { amend, here } from "./address.js";
import { h } from "./dom.js";
import { count } from "./format.js";
import { button } from "./parts.js";

const PAGE_ROWS = 25;
const FILTER_FROM_ROWS = 9;
const collator = new Intl.Collator("en", { numeric: true });

/**
 * A column is `{title, cell(row), sortBy(row)?, kind?}`; `kind` is "name", "number" or "wide". `search` gives a row's
 * text for the filter. `prefix` keeps the parameters apart where a view has more than one table.
 */
export function table({ name, columns, rows, key, search, isChosen, prefix = "" }) {
  const { params } = here();
  const [filter, sort, page] = ["filter", "sort", "page"].map((each) => params[prefix + each] ?? "");
  const matching = search && filter ? rows.filter((row) => search(row).toLowerCase().includes(filter.toLowerCase())) : rows;
  const pages = Math.max(Math.ceil(matching.length / PAGE_ROWS), 1);
  const current = Math.min(Math.max(Number.parseInt(page, 10) || 1, 1), pages);
  const first = (current - 1) * PAGE_ROWS;
  const shown = sorted(matching, columns, sort).slice(first, first + PAGE_ROWS);
  const change = (changes) =>
    amend(Object.fromEntries(Object.entries({ page: null, ...changes }).map(([each, value]) => [prefix + each, value])));
  const turn = (label, to) => button(label, to >= 1 && to <= pages && (() => change({ page: to })));
  const line = (row) =>
    h(
      "tr",
      { key: key(row), class: isChosen?.(row) && "chosen" },
      columns.map(({ title, kind, cell }) => h("td", { class: kind, "data-title": title }, h("div", {}, cell(row)))),
    );
  const label = `Filter ${name}`;
  const oninput = (event) => change({ filter: event.target.value });
  return h(
    "div.table",
    { key: name },
    search && (filter || rows.length >= FILTER_FROM_ROWS) &&
      h("input.filter", { type: "search", value: filter, placeholder: label, "aria-label": label, oninput }),
    h(
      "table",
      { "aria-label": name },
      h("thead", { class: rows.length < FILTER_FROM_ROWS && "few" }, h("tr", {}, columns.map((column) => header(column, sort, change)))),
      h("tbody", {}, shown.map(line)),
    ),
    !shown.length && h("p.waiting", {}, "Nothing matches the filter."),
    pages > 1 &&
      h(
        "div.pager",
        {},
        h("span", {}, `${count(first + 1)}–${count(first + shown.length)} of ${count(matching.length)}`),
        turn("Previous", current - 1),
        turn("Next", current + 1),
      ),
  );
}

const idOf = (column) => column.title.toLowerCase().replace(/\W+/g, "-");

function header(column, sort, change) {
  if (!column.sortBy) return h("th.unsorted", { scope: "col", class: column.kind }, column.title);
  const id = idOf(column);
  // A first click gives what one looks for: the largest numbers, or names from A. A third undoes the sorting.
  const cycle = column.kind === "number" ? [`-${id}`, id] : [id, `-${id}`];
  const order = sort === id ? "ascending" : sort === `-${id}` && "descending";
  const onclick = () => change({ sort: cycle[cycle.indexOf(sort) + 1] });
  return h("th", { scope: "col", class: column.kind, "aria-sort": order }, button(column.title, onclick));
}

function sorted(rows, columns, sort) {
  const sortBy = columns.find((column) => idOf(column) === sort.replace(/^-/, ""))?.sortBy;
  if (!sortBy) return rows;
  const sign = sort.startsWith("-") ? -1 : 1;
  const compare = (a, b) => (typeof a === "string" ? collator.compare(a, b) : (a > b) - (a < b));
  return rows.toSorted((a, b) => sign * compare(sortBy(a), sortBy(b)));
}
