// All queues.

import { href } from "./address.js";
import { get } from "./api.js";
import { h } from "./dom.js";
import { Feed } from "./feed.js";
import { clock, count, counted, rate } from "./format.js";
import { stateBadge, worstFirst } from "./lag-table.js";
import { lag } from "./lag.js";
import { noneVisible } from "./login.js";
import { card, empty, heading, muted, whenAnswered } from "./parts.js";
import { table } from "./table.js";
import { text } from "./text.js";

export function queues() {
  const feed = new Feed((signal) => get(["queues"], {}, { signal }), { everyMs: 3000, isCostly: true });
  return { title: "Queues", feeds: [feed], draw: () => whenAnswered(feed, (rows) => draw(rows, feed.at)) };
}

function draw(rows, at) {
  if (!rows.length) {
    return [heading("Queues"), noneVisible("queues") || empty("No queues yet", "Put a job in one, and start a worker:", "lb queue put thumbnails cat.jpg", "lb work thumbnails -- cat")];
  }
  const worstLanes = new Map(worstFirst(lag.data ?? []).reverse().map((row) => [row.group, row]));
  const sum = (field) => rows.reduce((total, row) => total + Number(row[field]), 0);
  const number = (title, field, spell = count) => ({ title, kind: "number", sortBy: (row) => row[field], cell: (row) => spell(row[field]) });
  const columns = [
    { title: "Queue", kind: "name", sortBy: (row) => row.name, cell: nameCell },
    { title: "State", cell: (row) => (worstLanes.has(row.name) ? stateBadge(worstLanes.get(row.name)) : muted("–")) },
    number("Waiting", "waiting"),
    number("Delayed", "delayed"),
    number("Running", "running"),
    number("Workers", "workers"),
    number("Jobs/s", "jobs_per_s", rate),
    number("Dead", "dead", (dead) => (dead ? h("strong.lost", {}, count(dead)) : muted("0"))),
  ];
  return [
    heading("Queues", `${counted(rows.length, "queue")}, with ${counted(sum("waiting"), "job")} waiting and ${counted(sum("dead"), "dead letter")}, as of ${clock(at)}.`),
    card("All queues", table({ name: "queues", columns, rows, key: (row) => row.name, search: (row) => row.name })),
  ];
}

function nameCell({ name, unavailable }) {
  const partial = unavailable.length > 0 && h("small.lost", {}, `${counted(unavailable.length, "partition")} not counted`);
  return [h("a", { href: href(["queues", name]) }, text(name, { most: 120 })), partial];
}
