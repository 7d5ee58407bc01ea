// The lag of every group and queue, and its recent past. It is followed on every view, so the charts have no holes.

import { get } from "./api.js";
import { Feed, GRACE_MS } from "./feed.js";

export const KEPT_MS = 15 * 60_000;
const EVERY_MS = 2000;

const histories = new Map();

export const lag = new Feed((signal) => get(["lag"], {}, { signal }), { everyMs: EVERY_MS, whileHidden: true, onAnswer: note });

export const idOf = (row) => `${row.topic} ${row.group}`; // A topic's name has no spaces.

/** Points of `{at, depth, age, joins}`, oldest first. `joins` is false after a time with no figures. */
export const historyOf = (row) => histories.get(idOf(row)) ?? [];

function note(rows, at) {
  for (const [id, points] of histories) {
    while (points.length && points[0].at < at - KEPT_MS) points.shift();
    while (points.length && points.at(-1).at >= at) points.pop(); // The clock was put back.
    if (!points.length) histories.delete(id);
  }
  if (Date.now() - at > GRACE_MS) return; // There is no telling when so late an answer was true.
  const isUnbroken = !lag.isStale(Date.now());
  for (const row of rows) {
    if (row.unavailable.length) continue; // Partial figures would look like a fall.
    const points = historyOf(row);
    points.push({ at, depth: Number(row.depth), age: row.age_s, joins: isUnbroken && points.at(-1)?.at === lag.at });
    histories.set(idOf(row), points);
  }
}
