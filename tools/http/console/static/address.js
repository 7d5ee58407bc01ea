// All that a view shows is in the address, as `#/topics/NAME?filter=x`, so that it can be bookmarked.

import { redraw } from "./redraw.js";

/** A path and a query, each part escaped. Null and empty parameters are left out. */
export function spell(parts, params = {}) {
  const given = Object.entries(params).filter(([, value]) => (value ?? "") !== "");
  const query = new URLSearchParams(given).toString();
  return parts.map(encodeURIComponent).join("/") + (query && `?${query}`);
}

export const href = (parts, params) => `#/${spell(parts, params)}`;

export function here() {
  const [, path, query] = /^#?\/?([^?]*)\??(.*)$/s.exec(location.hash);
  return { parts: path.split("/").filter(Boolean).map(unescaped), params: Object.fromEntries(new URLSearchParams(query)) };
}

/** This address, with some parameters changed. */
export function hrefWith(changes) {
  const { parts, params } = here();
  return href(parts, { ...params, ...changes });
}

/** For sorting and filtering, which the back button should not step through. */
export function amend(changes) {
  history.replaceState(null, "", hrefWith(changes));
  redraw();
}

function unescaped(part) {
  try {
    return decodeURIComponent(part);
  } catch {
    return part;
  }
}
