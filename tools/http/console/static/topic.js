// One topic: its partitions, hot keys, readers and settings.

import { href } from "./address.js";
import { get } from "./api.js";
import { h } from "./dom.js";
import { Feed } from "./feed.js";
import { count, percent } from "./format.js";
import { hotKeys } from "./hot-keys.js";
import { lagTable } from "./lag-table.js";
import { lag } from "./lag.js";
import { backlogLimit, closedReason, openBadge } from "./limits.js";
import { badge, bar, card, facts, muted, notice, whenAnswered } from "./parts.js";
import { table } from "./table.js";
import { shellWord, text } from "./text.js";
import { topicFrame } from "./topic-frame.js";

/** The records that a partition holds, or null while it has no leader. */
const held = (each) => (each.end_offset === null ? null : Number(BigInt(each.end_offset) - BigInt(each.start_offset)));

export function topic(name) {
  const feed = new Feed((signal) => get(["topics", name], {}, { signal }), { everyMs: 3000 });
  const keys = hotKeys(name);

  function draw(info, now) {
    const total = info.partitions.reduce((sum, each) => sum + held(each), 0);
    const most = info.partitions.reduce((largest, each) => Math.max(largest, held(each)), 0);
    const led = info.partitions.filter((each) => held(each) !== null).length;
    const readers = (lag.data ?? []).filter((row) => row.topic === name);
    const reason = closedReason(info.settings);
    return [
      reason && notice("bad", "Closed to new records: ", text(reason, { most: 1000 }), h("small", {}, "To open it: ", h("code", {}, `lb topic open ${shellWord(name, "TOPIC")}`))),
      facts("tiles", [
        ["Writes", openBadge(info.settings)],
        ["Records", [count(total), led < info.partitions.length && h("small", {}, "without the offline partitions")]],
        ["Skew", total ? [`${((most * led) / total).toFixed(1)}×`, h("small", {}, "largest partition over the mean")] : "–"],
        ["Backlog limit", h("span.words", {}, backlogLimit(info.settings) ?? "none")],
      ]),
      readers.length > 0 && card("Read by", lagTable(readers, now, { prefix: "readers-" })),
      card("Partitions", partitionTable(name, info.partitions, total, most)),
      keys.draw(),
      settingsCard(info),
    ];
  }

  return {
    title: name,
    feeds: [feed],
    close: keys.close,
    draw: (now) => [topicFrame(name), whenAnswered(feed, (info) => draw(info, now))],
  };
}

function partitionTable(name, rows, total, most) {
  const link = ({ partition }) => h("a", { href: href(["topics", name, "records"], { partition }) }, `Partition ${partition}`);
  const columns = [
    { title: "Partition", kind: "name", sortBy: (each) => each.partition, cell: link },
    { title: "Leader", sortBy: (each) => each.leader ?? -1, cell: (each) => (each.leader === null ? badge("bad", "Offline") : `Broker ${each.leader}`) },
    { title: "In sync", sortBy: (each) => each.in_sync.length - each.replicas.length, cell: inSync },
    { title: "Start offset", kind: "number", cell: (each) => count(each.start_offset) },
    { title: "End offset", kind: "number", cell: (each) => count(each.end_offset) },
    { title: "Records", kind: "number", sortBy: (each) => held(each) ?? -1, cell: (each) => count(held(each)) },
    { title: "Share", kind: "wide", cell: (each) => (total && held(each) !== null ? bar(held(each) / most, percent(held(each) / total)) : muted("–")) },
  ];
  return table({ name: "partitions", columns, rows, key: (each) => each.partition });
}

function inSync({ leader, in_sync, replicas }) {
  if (leader === null) return muted("–");
  const missing = replicas.filter((node) => !in_sync.includes(node));
  const figure = `${in_sync.length} of ${replicas.length}`;
  return missing.length ? [badge("warn", figure), h("small", {}, `not broker ${missing.join(", ")}`)] : figure;
}

function settingsCard({ settings, defaults }) {
  const list = (values) => facts("pairs", Object.entries(values).map(([setting, value]) => [text(setting), value ? text(value) : muted("none")]));
  return card(
    "Settings",
    Object.keys(settings).length ? list(settings) : h("p.note", {}, "All are at their defaults."),
    h("details", {}, h("summary", {}, "Defaults"), list(defaults)),
  );
}
