// Asking the gateway. Its addresses are relative, so the console also works under a proxy's prefix.

import { spell } from "./address.js";

const PATIENCE_MS = 15_000;

const LOGGED_OUT = "Your login is no longer accepted. Reload the page to log in again.";

/** Once set, nothing more is asked: each try would be a failed login, and make the browser ask again. */
let isLoggedOut = false;

/** `kind` is "unreachable", "silent", "logged-out", "failed" (the broker's trouble) or "refused" (the request's). */
export class Trouble extends Error {
  constructor(kind, message) {
    super(message);
    this.kind = kind;
  }
}

/** Throws Trouble. `reviver` is JSON.parse's. */
export const get = (parts, params, options) => ask(spell(["v1", ...parts], params), options);

export async function ask(address, { signal, reviver = keepLargeIntegers } = {}) {
  if (isLoggedOut) throw new Trouble("logged-out", LOGGED_OUT);
  const deadline = AbortSignal.timeout(PATIENCE_MS);
  let response, body;
  try {
    const options = { cache: "no-store", signal: signal ? AbortSignal.any([signal, deadline]) : deadline };
    // The page's own address may have a login in it, which fetch refuses.
    response = await fetch(new URL(address, location.origin + location.pathname), options);
    body = await response.text();
  } catch {
    if (deadline.aborted) throw new Trouble("silent", "The broker is not answering.");
    throw new Trouble("unreachable", "The broker cannot be reached.");
  }
  if ((isLoggedOut ||= response.status === 401)) throw new Trouble("logged-out", LOGGED_OUT);
  let answer;
  try {
    answer = JSON.parse(body, reviver);
  } catch {
    throw new Trouble("failed", `The answer cannot be read (HTTP ${response.status}).`);
  }
  if (response.ok) return answer;
  if (answer?.error === "denied") throw new Trouble("refused", `You may not see this: ${answer.message}`);
  const kind = response.status >= 500 || response.status === 429 ? "failed" : "refused";
  throw new Trouble(kind, `The broker says: ${answer?.message ?? `HTTP ${response.status}`}`);
}

/** An offset may be beyond what a Number holds exactly. */
function keepLargeIntegers(_, value, context) {
  const isLarge = typeof value === "number" && !Number.isSafeInteger(value) && /^-?\d+$/.test(context?.source);
  return isLarge ? BigInt(context.source) : value;
}
