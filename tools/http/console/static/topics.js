// All topics.

import { get } from "./api.js";
import { h } from "./dom.js";
import { Feed } from "./feed.js";
import { clock, count, counted } from "./format.js";
import { lag } from "./lag.js";
import { LIMIT_SETTINGS, backlogLimit, closedReason, openBadge } from "./limits.js";
import { noneVisible } from "./login.js";
import { card, empty, heading, muted, topicLink, whenAnswered } from "./parts.js";
import { table } from "./table.js";
import { text } from "./text.js";

export function topics() {
  const feed = new Feed((signal) => get(["topics"], { settings: LIMIT_SETTINGS.join(",") }, { signal }), { everyMs: 5000, isCostly: true });
  return { title: "Topics", feeds: [feed], draw: () => whenAnswered(feed, (rows) => draw(rows, feed.at)) };
}

function draw(rows, at) {
  if (!rows.length) {
    return [heading("Topics"), noneVisible("topics") || empty("No topics yet", "Create one, and write to it:", "lb topic create greetings -p 4", "echo hello | lb produce greetings")];
  }
  const depths = new Map();
  for (const { topic, depth } of lag.data ?? []) depths.set(topic, Math.max(depths.get(topic) ?? 0, Number(depth)));
  const closed = rows.filter((row) => closedReason(row.settings)).length;
  const number = (title, value) => ({ title, kind: "number", sortBy: (row) => value(row) ?? -1, cell: (row) => count(value(row)) });
  const columns = [
    { title: "Topic", kind: "name", sortBy: (row) => row.name, cell: nameCell },
    { title: "Writes", sortBy: (row) => (closedReason(row.settings) ? 0 : 1), cell: (row) => (row.settings ? openBadge(row.settings) : notShown()) },
    number("Partitions", (row) => row.partitions),
    number("Replicas", (row) => row.replicas),
    number("Deepest lag", (row) => depths.get(row.name)),
    { title: "Backlog limit", kind: "wide", cell: (row) => (row.settings ? (backlogLimit(row.settings) ?? muted("none")) : notShown()) },
  ];
  return [
    heading("Topics", counted(rows.length, "topic"), closed > 0 && `, ${count(closed)} closed`, `, as of ${clock(at)}.`),
    card("All topics", table({ name: "topics", columns, rows, key: (row) => row.name, search: (row) => row.name })),
  ];
}

/** For a topic whose settings this user may not describe. */
const notShown = () => muted("may not see");

function nameCell({ name, settings }) {
  return [topicLink(name), closedReason(settings) && h("small", {}, text(closedReason(settings), { most: 120 }))];
}
