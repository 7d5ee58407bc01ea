// The brokers, and the partitions that need attention.

import { get } from "./api.js";
import { Feed } from "./feed.js";
import { count, counted } from "./format.js";
import { badge, card, heading, muted, topicLink, whenAnswered } from "./parts.js";
import { table } from "./table.js";
import { text } from "./text.js";

const STATES = { running: ["good", "Running"], stopping: ["warn", "Stopping"], down: ["bad", "Down"] };

const list = (nodes) => nodes.join(", ") || "none";
const optional = (value) => (value === null ? muted("–") : text(value));

const BROKER_COLUMNS = [
  { title: "Broker", kind: "name", sortBy: (broker) => broker.id, cell: (broker) => `Broker ${broker.id}` },
  { title: "State", cell: (broker) => [badge(...(STATES[broker.state] ?? ["quiet", broker.state])), broker.drained && muted(" drained")] },
  { title: "Address", kind: "wide", cell: (broker) => optional(broker.address) },
  { title: "Rack", cell: (broker) => optional(broker.rack) },
  { title: "Replicas", kind: "number", sortBy: (broker) => broker.replicas, cell: (broker) => count(broker.replicas) },
  { title: "Leads", kind: "number", sortBy: (broker) => broker.leaders, cell: (broker) => count(broker.leaders) },
];

const PARTITION_COLUMNS = [
  { title: "Partition", kind: "name", cell: (each) => [topicLink(each.topic), muted(` / ${each.partition}`)] },
  { title: "Leader", cell: (each) => each.leader ?? "none" },
  { title: "Replicas", cell: (each) => list(each.replicas) },
  { title: "In sync", cell: (each) => list(each.in_sync) },
];

const writes = (each) => (each.in_sync.length >= each.min_in_sync ? badge("good", "Accepted") : badge("bad", "Stopped"));

const TROUBLES = [
  ["offline", "Offline", { title: "Why", kind: "wide", cell: (each) => optional(each.why_offline) }],
  ["under_replicated", "Under-replicated", { title: "Writes", cell: writes }],
  ["moving", "Moving", { title: "Move", kind: "wide", cell: (each) => `adding ${list(each.adding)}; removing ${list(each.removing)}` }],
];

export function brokers() {
  const feed = new Feed((signal) => get(["cluster"], {}, { signal }), { everyMs: 3000 });
  return { title: "Brokers", feeds: [feed], draw: () => whenAnswered(feed, draw) };
}

function draw(status) {
  const running = status.brokers.filter((broker) => broker.state === "running").length;
  const troubles = TROUBLES.filter(([field]) => status[field].length);
  const summary = troubles.map(([field, title]) => `${counted(status[field].length, "partition")} ${title.toLowerCase()}`);
  return [
    heading(
      `${running} of ${counted(status.brokers.length, "broker")} running`,
      `${summary.join(", ") || "Every partition has a leader, and all its replicas are in sync"}.`,
    ),
    card("Brokers", table({ name: "brokers", columns: BROKER_COLUMNS, rows: status.brokers, key: (broker) => broker.id })),
    troubles.map(([field, title, column]) =>
      card(
        title,
        table({
          name: `${title.toLowerCase()} partitions`,
          prefix: `${field}-`,
          columns: [...PARTITION_COLUMNS, column],
          rows: status[field],
          key: (each) => `${each.topic} ${each.partition}`,
          search: (each) => each.topic,
        }),
      ),
    ),
  ];
}
