// A topic's records, a page at a time.

import { get } from "./api.js";
import { h } from "./dom.js";
import { Feed } from "./feed.js";
import { clock, counted } from "./format.js";
import { pager } from "./pages.js";
import { empty, notice, whenAnswered } from "./parts.js";
import { entryOf, keepDigits, recordList } from "./record-list.js";
import { redraw } from "./redraw.js";
import { selector } from "./selector.js";
import { shellWord } from "./text.js";
import { topicFrame } from "./topic-frame.js";

const PAGE_RECORDS = 50;
const SEARCH_MS = 3000;

export function records(name) {
  const feeds = [];
  let params;

  function follow(given) {
    params = given;
    feeds.pop()?.close();
    feeds.push(new Feed((signal) => readPage(name, given, signal)));
    redraw();
  }

  function draw({ entries, lost, next }) {
    const summary = `${counted(entries.length, "record")} as of ${clock(feeds[0].at)}${next ? "" : "; there are no more"}`;
    const list = entries.length ? recordList(entries) : nothing(next);
    return [
      lost.length > 0 && notice("quiet", "Older records have been removed, so this page starts with the first that are left."),
      h("section.card", { "aria-label": "Records" }, list, pager(params.cursor, next, summary)),
    ];
  }

  function nothing(next) {
    if (next) return empty("No match yet", "The search has not reached the end of the topic. Next goes on with it.");
    if (params.cursor) return empty("No more records", "This is the end of the topic, for now.");
    if (params.key || params.from || params.partition) return empty("No records match", "Try an earlier start, or another key or partition.");
    return empty("No records yet", "Write one:", `echo hello | lb produce ${shellWord(name, "TOPIC")}`);
  }

  return {
    title: name,
    feeds,
    follow,
    draw: () => [
      topicFrame(name, "records", { key: params.key, partition: params.partition }),
      selector(["from", "key", "partition"], "Show", () => follow(params)),
      whenAnswered(feeds[0], draw),
    ],
  };
}

/** A reply may be short, or even empty while a key is searched for. */
async function readPage(name, { from, cursor, key, partition }, signal) {
  const [entries, lost] = [[], []];
  const deadline = Date.now() + SEARCH_MS;
  do {
    const place = cursor ? { cursor } : { from: from || "earliest" };
    const asked = { ...place, key, partition, limit: PAGE_RECORDS - entries.length, wait: 0 };
    const page = await get(["topics", name, "records"], asked, { signal, reviver: keepDigits });
    entries.push(...page.records.map(entryOf));
    lost.push(...page.lost);
    if (!page.more) return { entries, lost, next: null };
    cursor = page.cursor;
  } while (entries.length < PAGE_RECORDS && Date.now() < deadline);
  return { entries, lost, next: cursor };
}
