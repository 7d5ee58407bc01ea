// The small pieces that views are made of.

import { href } from "./address.js";
import { h } from "./dom.js";
import { text } from "./text.js";

// Each tone has a shape of its own, so that colour is never the only sign.
const SHAPES = {
  good: "M2.5 6.5 5 9l4.5-6",
  quiet: "M3 6h6",
  easing: "M3 3l6 6M9 4.5V9H4.5",
  warn: "M3 9l6-6M4.5 3H9v4.5",
  bad: "M6 2v5M6 9.9v.1",
};

export function icon(tone) {
  return h("svg.icon", { viewBox: "0 0 12 12", "aria-hidden": "true" }, h("path", { d: SHAPES[tone] }));
}

export const badge = (tone, label) => h("span.badge", { class: tone }, icon(tone), label);
export const muted = (...children) => h("span.muted", {}, children);
export const topicLink = (name) => h("a", { href: href(["topics", name]) }, text(name));
export const joined = (items) => items.map((item, index) => [index > 0 && ", ", item]);

export function heading(title, ...below) {
  return h("div.heading", {}, h("h1", {}, title), below.length > 0 && h("p", {}, below));
}

export function card(title, ...children) {
  return h("section.card", { key: title, "aria-label": title }, h("h2", {}, title), children);
}

export function notice(tone, ...children) {
  return h("p.notice", { class: tone }, icon(tone), h("span", {}, children));
}

export function empty(title, advice, ...commands) {
  const block = commands.length > 0 && h("pre", {}, commands.join("\n"));
  return h("div.empty", {}, h("strong", {}, title), h("p", {}, advice), block);
}

/** Pairs of name and value. */
export function facts(kind, pairs) {
  return h("dl", { class: kind }, pairs.map(([name, value]) => h("div", {}, h("dt", {}, name), h("dd", {}, value))));
}

export function bar(share, label) {
  const filled = h("rect", { width: `${Math.min(share, 1) * 100}%`, height: "100%" });
  return h("span.bar", {}, h("svg", { "aria-hidden": "true" }, filled), h("span", {}, label));
}

/** What `draw` makes of a feed's answer, or why there is none. */
export function whenAnswered(feed, draw) {
  if (feed.data !== null) return draw(feed.data);
  if (feed.trouble?.kind === "refused") return notice("bad", text(feed.trouble.message));
  return h("p.waiting", {}, "Waiting for the broker…");
}

/** It stays focusable when it has nothing to do, so that the keyboard's place is not lost on the last page. */
export function button(label, onclick, props = {}) {
  return h("button", { type: "button", onclick, "aria-disabled": !onclick && "true", ...props }, label);
}
