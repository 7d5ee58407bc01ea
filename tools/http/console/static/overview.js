// Is anything behind, and is it getting better?

import { here, href } from "./address.js";
import { chart } from "./chart.js";
import { h } from "./dom.js";
import { count, counted, duration } from "./format.js";
import { isBehind, lagTable, stateBadge, worstFirst } from "./lag-table.js";
import { historyOf, idOf, lag } from "./lag.js";
import { noneVisible } from "./login.js";
import { card, empty, heading, muted, notice, topicLink, whenAnswered } from "./parts.js";
import { plain, text } from "./text.js";

export function overview() {
  let charted = null;

  /** The address's choice, or else the worst. That is kept until another is in a worse state, so as not to flicker. */
  function choose(rows, params) {
    const find = (wanted) => wanted && rows.find((row) => idOf(row) === idOf(wanted));
    if (params.group) return find(params);
    const [[worst], kept] = [worstFirst(rows), find(charted)];
    charted = kept && (!isBehind(worst) || kept.state === worst.state) ? kept : worst;
    return charted;
  }

  function draw(rows, now) {
    if (!rows.length) return [heading("Overview"), noneVisible("groups or queues") || nothingReads()];
    const { params } = here();
    const chosen = choose(rows, params);
    return [
      heading(...verdict(rows)),
      caveats(rows),
      chosen ? chartCard(chosen, now) : notice("quiet", "There is no lag to chart for ", text(params.group), "."),
      card("Groups and queues", lagTable(rows, now, { isChosen: (row) => row === chosen, kept: params })),
    ];
  }

  return {
    title: "Overview",
    feeds: [],
    draw: (now) => whenAnswered(lag, (rows) => draw(rows, now)),
    follow: () => scrollTo(0, 0), // A row far below the chart may have been picked.
  };
}

function verdict(rows) {
  const behind = rows.filter(isBehind);
  if (!behind.length) {
    const isPartial = rows.some((row) => row.unavailable.length);
    return [isPartial ? "Nothing that can be measured is behind" : "Nothing is behind", "Each group and queue is keeping up, or has nothing to do."];
  }
  const counts = [["stalled", "stalled"], ["falling-behind", "falling behind"], ["draining", "catching up"]]
    .map(([state, words]) => [behind.filter((row) => row.state === state).length, words])
    .concat([[rows.length - behind.length, "up to date"]])
    .filter(([number]) => number);
  const oldest = behind.reduce((a, b) => (b.age_s > a.age_s ? b : a));
  const isHealing = behind.every((row) => row.state === "draining" && row.eta_s !== null);
  const eta = isHealing && behind.reduce((most, row) => Math.max(most, row.eta_s), 0);
  return [
    counts.map(([number, words]) => `${count(number)} ${words}`).join(", "),
    h("b", {}, text(oldest.group, { most: 60 })),
    ` is furthest behind, by ${duration(oldest.age_s)}. At these rates, `,
    isHealing ? `the backlog is gone in ${duration(eta)}.` : "the backlog will not clear.",
  ];
}

function caveats(rows) {
  const lost = rows.reduce((sum, row) => sum + Number(row.lost), 0);
  return [
    rows.some((row) => row.unavailable.length) &&
      notice("bad", "Some partitions cannot be measured, and are left out of these figures. ", h("a", { href: href(["brokers"]) }, "See the brokers")),
    lost > 0 && notice("bad", `Lost: ${counted(lost, "record")} removed before being processed.`),
  ];
}

function chartCard(row, now) {
  const name = text(row.group, { most: 120 });
  const title = [row.kind === "queue" ? h("a", { href: href(["queues", row.group]) }, name) : name, muted(" on "), topicLink(row.topic)];
  return h(
    "section.card",
    { key: "chart", "aria-label": "Chart" },
    h("div.card-head", {}, h("h2", {}, title), stateBadge(row)),
    chart(historyOf(row), now, plain(row.group)),
  );
}

function nothingReads() {
  return empty(
    "No groups or queues yet",
    "Lag shows here once a group has read a topic, or a queue exists. Try these, or run lb demo to watch a backlog come and go.",
    "echo hello | lb produce greetings",
    "lb consume greetings --group readers",
  );
}
