// Rows of lag as a table, the worst first.

import { href } from "./address.js";
import { sparkline } from "./chart.js";
import { h } from "./dom.js";
import { count, counted, duration, rate } from "./format.js";
import { historyOf, idOf } from "./lag.js";
import { badge, muted, topicLink } from "./parts.js";
import { table } from "./table.js";
import { text } from "./text.js";

const STATES = {
  stalled: { rank: 0, tone: "bad", label: "Stalled" },
  "falling-behind": { rank: 1, tone: "warn", label: "Falling behind" },
  draining: { rank: 2, tone: "easing", label: "Draining" },
  "keeping-up": { rank: 3, tone: "good", label: "Keeping up" },
  idle: { rank: 4, tone: "quiet", label: "Idle" },
};

const stateOf = (row) => STATES[row.state] ?? { rank: 0, tone: "quiet", label: row.state };
export const isBehind = (row) => stateOf(row).rank <= STATES.draining.rank;
export const stateBadge = (row) => badge(stateOf(row).tone, stateOf(row).label);
const catchUp = (row) => (!isBehind(row) ? muted("–") : row.eta_s === null ? "never" : duration(row.eta_s));

/** The ages of those that keep up are noise, so they stay in the broker's order, by name, and do not jump about. */
export function worstFirst(rows) {
  return rows.toSorted((a, b) => stateOf(a).rank - stateOf(b).rank || (isBehind(a) ? b.age_s - a.age_s : 0));
}

export function lagTable(rows, now, options = {}) {
  const number = (title, sortBy, cell) => ({ title, kind: "number", sortBy, cell });
  const columns = [
    { title: "Group or queue", kind: "name", sortBy: (row) => row.group, cell: nameCell },
    { title: "State", sortBy: (row) => stateOf(row).rank, cell: stateCell },
    number("Age", (row) => row.age_s, (row) => duration(row.age_s)),
    number("Depth", (row) => row.depth, (row) => count(row.depth)),
    { title: "Trend", kind: "trend", cell: (row) => sparkline(historyOf(row), now) },
    number("In/s", (row) => row.in_per_s, (row) => rate(row.in_per_s)),
    number("Out/s", (row) => row.out_per_s, (row) => rate(row.out_per_s)),
    number("Catch up", (row) => (isBehind(row) ? (row.eta_s ?? Infinity) : 0), catchUp),
    number("Lost", (row) => row.lost, (row) => (row.lost ? h("strong.lost", {}, count(row.lost)) : muted("0"))),
  ];
  const search = (row) => `${row.group} ${row.topic} ${stateOf(row).label}`;
  return table({ name: "groups and queues", columns, rows: worstFirst(rows), key: idOf, search, ...options });

  function nameCell(row) {
    const chosen = { group: row.group, topic: row.topic };
    const members = counted(row.members, row.kind === "queue" ? "worker" : "member");
    return [
      h("a", { href: href([], { ...options.kept, ...chosen }), "aria-current": options.isChosen?.(row) && "true" }, text(row.group, { most: 120 })),
      h("small", {}, `${row.kind} on `, topicLink(row.topic), ` · ${members}`),
    ];
  }
}

function stateCell(row) {
  const missing = row.unavailable.length;
  return [stateBadge(row), missing > 0 && h("small.lost", {}, `${counted(missing, "partition")} not counted`)];
}
