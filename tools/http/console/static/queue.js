// One queue: its jobs, lanes, dead letters and settings.

import { get } from "./api.js";
import { h } from "./dom.js";
import { Feed } from "./feed.js";
import { clock, count, counted, duration, rate } from "./format.js";
import { lagTable } from "./lag-table.js";
import { lag } from "./lag.js";
import { pager } from "./pages.js";
import { button, card, facts, heading, joined, muted, notice, topicLink, whenAnswered } from "./parts.js";
import { entryOf, keepDigits, recordList } from "./record-list.js";
import { redraw } from "./redraw.js";
import { shellWord, text } from "./text.js";

export function queue(name) {
  const feed = new Feed((signal) => get(["queues", name], {}, { signal }), { everyMs: 3000 });
  const word = shellWord(name, "QUEUE");
  let cursor, letters;

  function follow(params) {
    cursor = params.cursor;
    letters?.close();
    letters = new Feed(async (signal) => {
      const page = await get(["queues", name, "dead"], { cursor }, { signal, reviver: keepDigits });
      return { entries: page.records.map(letterOf), next: page.cursor };
    });
    redraw();
  }

  function drawLetters({ entries, next }) {
    const summary = `${counted(entries.length, "dead letter")} as of ${clock(letters.at)}`;
    if (!entries.length && !next && !cursor) return h("p.note", {}, `None as of ${clock(letters.at)}. A job lands here when it has used up its attempts.`);
    return [
      h("p.note", {}, "To try them again: ", h("code", {}, `lb queue redrive ${word}`)),
      recordList(entries, { titles: ["Died", "Attempts", "Job", "Error"] }),
      cursor || next ? pager(cursor, next, summary) : h("div.pager", {}, h("span", {}, summary)),
    ];
  }

  function draw(info, now) {
    const lanes = (lag.data ?? []).filter((row) => row.kind === "queue" && row.group === name);
    return [
      info.unavailable.length > 0 && notice("bad", `These figures leave out ${counted(info.unavailable.length, "partition")} that no broker can speak for.`),
      info.waiting > 0 && !info.workers && notice("bad", "Jobs are waiting, and there is no worker. Start one with ", h("code", {}, `lb work ${word} -- COMMAND`)),
      facts("tiles", [
        ["Waiting", count(info.waiting)],
        ["Delayed", count(info.delayed)],
        ["Running", count(info.running)],
        ["Workers", count(info.workers)],
        ["Jobs a second", rate(info.jobs_per_s)],
        ["Dead", count(info.dead)],
      ]),
      lanes.length > 0 && card("Lanes", lagTable(lanes, now)),
      h(
        "section.card.letters",
        { key: "letters", "aria-label": "Dead letters" },
        h("div.card-head", {}, h("h2", {}, "Dead letters"), button("Refresh", () => follow({ cursor }))),
        letters.trouble ? notice("bad", text(letters.trouble.message)) : whenAnswered(letters, drawLetters),
      ),
      card("Settings", settings(info)),
    ];
  }

  return {
    title: name,
    feeds: [feed],
    follow,
    close: () => letters.close(),
    draw: (now) => [heading(text(name)), whenAnswered(feed, (info) => draw(info, now))],
  };
}

function letterOf(record) {
  // The headers that tell of its death are spelled out below.
  const entry = entryOf({ ...record, headers: record.headers.filter((header) => !header.name.startsWith("__dlq.")) });
  const error = record.error ? text(record.error, { most: 4000, lines: true }) : muted("none given");
  const attempts = counted(record.attempts, "attempt");
  return Object.assign(entry, {
    summary: [entry.time, attempts, entry.line, record.error ? text(record.error) : error],
    more: [["Error", error], ["Ticket", text(record.origin)]],
  });
}

function settings(info) {
  return facts("pairs", [
    ["Lanes, highest first", joined(info.topics.map(topicLink))],
    ["Attempts", count(info.attempts)],
    ["Retry after", `${duration(info.retry_after_s)}, at most ${duration(info.max_retry_after_s)}`],
    ["Visibility", duration(info.visibility_s)],
    ["Most waiting", info.max_waiting ? count(info.max_waiting) : muted("no limit")],
    ["Rate", info.rate ? `${count(info.rate)} a second` : muted("no limit")],
    ["Keys that match", info.match ? text(info.match) : muted("all")],
    ["Dead-letter topic", topicLink(info.dead_letter)],
  ]);
}
