// Who is looking. The browser asks for the login and sends it, so no script here ever has the password.

import { ask } from "./api.js";
import { h } from "./dom.js";
import { Feed } from "./feed.js";
import { empty } from "./parts.js";
import { text } from "./text.js";

const feed = new Feed((signal) => ask("console/user", { signal }));

/** Null on a broker without logins. */
const user = () => feed.data?.user ?? null;

export function loginNote() {
  return user() !== null && h("p.login", {}, "Logged in as ", h("b", {}, text(user(), { most: 60 })), ". What this user may not see is left out.");
}

/** For an empty list, which with a login does not mean that there is nothing. False without one. */
export function noneVisible(what) {
  return user() !== null && empty(`No ${what} that you may see`, "There are none, or this user may not describe them. An admin can grant that with lb acl grant.");
}
