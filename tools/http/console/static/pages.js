// Paging by cursors, which only lead forwards: the way back is remembered.

import { hrefWith } from "./address.js";
import { h } from "./dom.js";
import { button } from "./parts.js";

const MAX_REMEMBERED = 1000;
const earlier = new Map();

/** `next` is the cursor of the page after this one, or null. */
export function pager(cursor, next, ...summary) {
  const turn = (to) => () => (location.hash = hrefWith({ cursor: to }));
  function forward() {
    earlier.set(hrefWith({ cursor: next }), cursor ?? null);
    if (earlier.size > MAX_REMEMBERED) earlier.delete(earlier.keys().next().value);
    turn(next)();
  }
  const before = earlier.get(hrefWith({}));
  return h(
    "div.pager",
    { key: "pager" },
    h("span", {}, summary),
    button("First", cursor && turn(null)),
    button("Previous", before !== undefined && turn(before)),
    button("Next", next && next !== cursor && forward),
  );
}
