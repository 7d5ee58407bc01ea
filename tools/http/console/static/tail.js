// A topic's records as they arrive. It asks by long poll, so the broker sends no faster than the page takes, a hung
// broker is noticed, and after a pause or a break the cursor goes on with nothing missed or repeated.

import { get } from "./api.js";
import { h } from "./dom.js";
import { Feed } from "./feed.js";
import { count, counted } from "./format.js";
import { badge, button, empty, muted, notice, whenAnswered } from "./parts.js";
import { entryOf, keepDigits, recordList } from "./record-list.js";
import { redraw } from "./redraw.js";
import { selector } from "./selector.js";
import { shellWord } from "./text.js";
import { topicFrame } from "./topic-frame.js";

const KEPT_ROWS = 200;
const RECORDS_PER_POLL = 500;
const WAIT_S = 2;
const EVERY_MS = 300;

export function tail(name) {
  const feeds = [];
  let selection, cursor, entries, seen, isBehind, hasHoles;

  function follow({ key, partition }) {
    [selection, cursor, entries, seen, isBehind, hasHoles] = [{ key, partition }, null, [], 0, false, false];
    resume();
  }

  function pause() {
    feeds.pop()?.close();
    redraw();
  }

  function resume() {
    pause();
    feeds.push(new Feed(ask, { everyMs: EVERY_MS, heldMs: WAIT_S * 1000, onAnswer: take }));
  }

  function ask(signal) {
    const place = cursor ? { cursor, wait: feeds[0]?.at && !feeds[0].trouble ? WAIT_S : 0 } : { from: "latest", wait: 0 };
    return get(["topics", name, "records"], { ...place, ...selection, limit: RECORDS_PER_POLL }, { signal, reviver: keepDigits });
  }

  function take(page) {
    entries = [...page.records.slice(-KEPT_ROWS).map(entryOf).reverse(), ...entries].slice(0, KEPT_ROWS);
    [cursor, seen, isBehind] = [page.cursor, seen + page.records.length, page.more && page.records.length > 0];
    hasHoles ||= page.lost.length > 0;
  }

  function state(now) {
    if (!feeds.length) return badge("quiet", "Paused");
    if (feeds[0].isStale(now)) return badge("bad", "Interrupted");
    if (feeds[0].at === null) return badge("quiet", "Connecting");
    return isBehind ? badge("warn", "Behind the topic") : badge("good", "Following");
  }

  function draw(now) {
    const shown = seen > entries.length ? `, the last ${count(entries.length)} shown` : "";
    return h(
      "section.card",
      { "aria-label": "Live tail" },
      h(
        "div.card-head.wrapping",
        {},
        h("span", {}, state(now), muted(` ${counted(seen, "record")}${shown}`)),
        isBehind && button("Skip to now", () => follow(selection)),
        feeds.length ? button("Pause", pause) : button("Resume", resume),
      ),
      hasHoles && notice("bad", "Some records were removed from the topic before the tail reached them."),
      entries.length
        ? recordList(entries, { onOpen: pause })
        : empty("Waiting for records", "New ones appear here, the latest on top. Try:", `echo hello | lb produce ${shellWord(name, "TOPIC")}`),
    );
  }

  return {
    title: name,
    feeds,
    follow,
    draw: (now) => [
      topicFrame(name, "tail", selection),
      selector(["key", "partition"], "Follow", () => follow(selection)),
      feeds.length && (!cursor || feeds[0].trouble?.kind === "refused") ? whenAnswered(feeds[0], () => draw(now)) : draw(now),
    ],
  };
}
