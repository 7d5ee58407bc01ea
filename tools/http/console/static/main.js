// The frame of the page, and which view the address asks for.
// A view is `{title, feeds, draw(now), follow(params)?, close()?}`. Its feeds decide whether the page is stale, and are
// closed when it is left. `follow` hears of the address's parameters.

import { here, href } from "./address.js";
import { brokers } from "./brokers.js";
import { h, render } from "./dom.js";
import { freshnessBadge, staleNotice, staleness } from "./freshness.js";
import { lag } from "./lag.js";
import { loginNote } from "./login.js";
import { overview } from "./overview.js";
import { button, empty, heading } from "./parts.js";
import { queue } from "./queue.js";
import { queues } from "./queues.js";
import { records } from "./records.js";
import { drawWith, redraw } from "./redraw.js";
import { tail } from "./tail.js";
import { plain } from "./text.js";
import { topic } from "./topic.js";
import { topics } from "./topics.js";

const VIEWS = new Map([
  ["", overview],
  ["topics", topics],
  ["topics/*", topic],
  ["topics/*/records", records],
  ["topics/*/tail", tail],
  ["queues", queues],
  ["queues/*", queue],
  ["brokers", brokers],
]);
const SECTIONS = [["Overview", []], ["Topics", ["topics"]], ["Queues", ["queues"]], ["Brokers", ["brokers"]]];

const main = () => document.querySelector("main");
let view = null;
let path = null;

function missing() {
  return { title: "Not found", feeds: [], draw: () => [heading("Not found"), empty("There is no such view", "Pick one above.")] };
}

function follow() {
  const { parts, params } = here();
  if (path === href(parts)) {
    view.follow?.(params);
    return redraw();
  }
  const isFirst = view === null;
  view?.feeds.forEach((feed) => feed.close());
  view?.close?.();
  const open = VIEWS.get(parts.map((part, index) => (index === 1 ? "*" : encodeURIComponent(part))).join("/")) ?? missing;
  [view, path] = [open(parts[1]), href(parts)];
  view.follow?.(params);
  draw();
  if (!isFirst) {
    main().focus({ preventScroll: true });
    scrollTo(0, 0);
  }
}

function draw() {
  const now = Date.now();
  const stale = staleness([lag, ...view.feeds], now);
  const [section] = here().parts;
  const link = ([label, parts]) => h("a", { href: href(parts), "aria-current": parts[0] === section && "page" }, label);
  const title = `${stale ? "Stale · " : ""}${plain(view.title)} · logbroker`;
  if (document.title !== title) document.title = title;
  render(document.getElementById("console"), [
    button("Skip to the content", () => main().focus(), { class: "skip" }),
    h(
      "header",
      {},
      h("span.brand", {}, h("img", { src: "console/icon.svg", alt: "", width: 22, height: 22 }), "logbroker"),
      h("nav", { "aria-label": "Sections" }, SECTIONS.map(link)),
      h("span.freshness", {}, freshnessBadge(stale, lag.data !== null)),
    ),
    loginNote(),
    staleNotice(stale, now),
    h("main", { key: path, tabindex: -1, class: stale && "stale" }, view.draw(now)),
  ]);
}

drawWith(draw);
addEventListener("hashchange", follow);
setInterval(redraw, 1000);
follow();
