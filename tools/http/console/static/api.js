// Asking the gateway. Its addresses are relative, so the console also works under a proxy's prefix.

import { spell } from "./address.js";

const PATIENCE_MS = 15_000;

/** `kind` is "unreachable", "silent", "failed" (the broker's trouble) or "refused" (the request's). */
export class Trouble extends Error {
  constructor(kind, message) {
    super(message);
    this.kind = kind;
  }
}

/** Throws Trouble. `reviver` is JSON.parse's. */
export async function get(parts, params, { signal, reviver = keepLargeIntegers } = {}) {
  const deadline = AbortSignal.timeout(PATIENCE_MS);
  let response, body;
  try {
    const options = { cache: "no-store", signal: signal ? AbortSignal.any([signal, deadline]) : deadline };
    response = await fetch(spell(["v1", ...parts], params), options);
    body = await response.text();
  } catch {
    if (deadline.aborted) throw new Trouble("silent", "The broker is not answering.");
    throw new Trouble("unreachable", "The broker cannot be reached.");
  }
  let answer;
  try {
    answer = JSON.parse(body, reviver);
  } catch {
    throw new Trouble("failed", `The answer cannot be read (HTTP ${response.status}).`);
  }
  if (response.ok) return answer;
  const kind = response.status >= 500 || response.status === 429 ? "failed" : "refused";
  throw new Trouble(kind, `The broker says: ${answer?.message ?? `HTTP ${response.status}`}`);
}

/** An offset may be beyond what a Number holds exactly. */
function keepLargeIntegers(_, value, context) {
  const isLarge = typeof value === "number" && !Number.isSafeInteger(value) && /^-?\d+$/.test(context?.source);
  return isLarge ? BigInt(context.source) : value;
}
