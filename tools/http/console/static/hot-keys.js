// A topic's commonest keys. Sampling costs the broker some work, so it is done once and then on request.

import { href } from "./address.js";
import { get } from "./api.js";
import { h } from "./dom.js";
import { Feed } from "./feed.js";
import { clock, count, counted, percent, size } from "./format.js";
import { bar, button, muted, notice, whenAnswered } from "./parts.js";
import { keyOf } from "./record-list.js";
import { redraw } from "./redraw.js";
import { table } from "./table.js";
import { shellWord, text } from "./text.js";

export function hotKeys(name) {
  const sample = () => new Feed((signal) => get(["topics", name, "keys"], {}, { signal }));
  let feed = sample();

  function again() {
    feed.close();
    feed = sample();
    redraw();
  }

  const draw = () =>
    h(
      "section.card",
      { key: "keys", "aria-label": "Hot keys" },
      h("div.card-head", {}, h("h2", {}, "Hot keys"), button("Sample again", feed.data && again)),
      feed.trouble ? notice("bad", text(feed.trouble.message)) : whenAnswered(feed, (found) => report(name, found, feed.at)),
    );

  return { draw, close: () => feed.close() };
}

function report(name, found, at) {
  const cut = found.stopped_by && ` It stopped at its limit on ${found.stopped_by}.`;
  if (!found.records) {
    const advice = [" Write one with ", h("code", {}, `echo hello | lb produce ${shellWord(name, "TOPIC")}`)];
    return h("p.note", {}, `The sample at ${clock(at)} found no records.`, cut || advice);
  }
  const share = (each) => each.records / found.records;
  const columns = [
    { title: "Key", kind: "name", cell: keyCell },
    { title: "Partitions", cell: (each) => each.partitions.slice(0, 8).join(", ") + (each.partitions.length > 8 ? "…" : "") },
    { title: "Records", kind: "number", cell: (each) => count(each.records) },
    { title: "Size", kind: "number", cell: (each) => size(each.bytes) },
    { title: "Share of sample", kind: "wide", cell: (each) => bar(each.records / found.keys[0].records, percent(share(each))) },
  ];
  return [
    h(
      "p.note",
      {},
      `Sampled at ${clock(at)}: the newest ${counted(found.records, "record")} (${size(found.bytes)}) of ${counted(found.partitions, "partition")}, `,
      `with ${counted(found.distinct_keys, "different key")}`,
      found.without_key > 0 && `; ${count(found.without_key)} had no key`,
      ".",
      cut,
    ),
    found.keys.length > 0 && table({ name: "hot keys", prefix: "keys-", columns, rows: found.keys, key: (each) => found.keys.indexOf(each) }),
  ];

  function keyCell(each) {
    if (each.cut || !each.key) return [keyOf(each), each.cut && muted(" (cut)")];
    return h("a", { href: href(["topics", name, "records"], { key: each.key }) }, keyOf(each));
  }
}
