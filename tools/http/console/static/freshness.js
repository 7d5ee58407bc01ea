// Saying whether the figures on the page are current, and if not, why.

import { h } from "./dom.js";
import { clock, duration } from "./format.js";
import { badge } from "./parts.js";
import { text } from "./text.js";

const ASLEEP_AFTER_MS = 4000;
const WAKING_MS = 5000;

let lookedAt = Date.now();
let wokeAt = -Infinity;

/** Null if all is fresh. The page is drawn every second, so a longer time between calls means that the tab slept. */
export function staleness(feeds, now) {
  if (Math.abs(now - lookedAt) > ASLEEP_AFTER_MS) wokeAt = now;
  lookedAt = now;
  const stale = feeds.filter((feed) => feed.isStale(now));
  if (!stale.length) return null;
  const unexplained = now - wokeAt < WAKING_MS ? "This tab was asleep." : "The broker is not answering.";
  const times = stale.map((feed) => feed.at).filter((at) => at !== null);
  return {
    // A request that was under way when the tab fell asleep times out too.
    why: stale.find((feed) => feed.trouble && feed.trouble.kind !== "silent")?.trouble.message ?? unexplained,
    isFinal: stale.some((feed) => feed.trouble?.kind === "logged-out"),
    since: times.length ? Math.min(...times) : null,
  };
}

export function freshnessBadge(stale, hasFigures) {
  return stale ? badge("bad", "Stale") : hasFigures ? badge("good", "Live") : badge("quiet", "Connecting");
}

export function staleNotice(stale, now) {
  if (!stale) return null;
  const { why, since, isFinal } = stale;
  return h(
    "div.stale-notice",
    {},
    // Only this part is announced, as the rest changes every second.
    h("span", { role: "alert" }, h("strong", {}, since === null ? "No figures yet. " : "These figures are stale. "), text(why)),
    " ",
    h("span", {}, since !== null && `Last update ${clock(since)}, ${duration(Math.abs(now - since) / 1000)} ago. `, !isFinal && "Trying again."),
  );
}
