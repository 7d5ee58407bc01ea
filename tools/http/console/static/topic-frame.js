// The heading and tabs that a topic's views share.

import { href } from "./address.js";
import { h } from "./dom.js";
import { heading } from "./parts.js";
import { text } from "./text.js";

const TABS = [["Partitions and keys", []], ["Records", ["records"]], ["Live tail", ["tail"]]];

/** `selection` is the key and partition, which carry over between the records and the tail. */
export function topicFrame(name, current, selection = {}) {
  const tab = ([label, rest]) =>
    h("a", { href: href(["topics", name, ...rest], rest.length ? selection : {}), "aria-current": rest[0] === current && "page" }, label);
  return [heading(text(name)), h("nav.tabs", { "aria-label": "Topic" }, TABS.map(tab))];
}
