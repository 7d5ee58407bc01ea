// Asking one question again and again, and knowing how old the answer is.

import { Trouble } from "./api.js";
import { redraw } from "./redraw.js";

const RETRY_MS = 2000;
const REST_PER_COST = 6;
export const GRACE_MS = 5000;

export class Feed {
  data = null;
  /** When `data` was asked for. It is by the wall clock, since the monotonic one stops while a machine sleeps. */
  at = null;
  trouble = null;
  #ask;
  #options;
  #askedAt = Date.now();
  #costMs = 0;
  #stop = new AbortController();

  /**
   * `ask` takes an abort signal. Without `everyMs`, it asks only until it has an answer. `heldMs` is a long poll's wait.
   * A question that `isCostly` in a large cluster is asked less often the longer it takes.
   */
  constructor(ask, { everyMs = null, heldMs = 0, isCostly = false, whileHidden = false, onAnswer = () => {} } = {}) {
    this.#ask = ask;
    this.#options = { everyMs, heldMs, isCostly, whileHidden, onAnswer };
    this.#run();
  }

  /** Whether an answer is overdue, or the last attempt failed. A refusal is an answer. */
  isStale(now) {
    const { everyMs, heldMs, isCostly } = this.#options;
    if (this.trouble) return this.trouble.kind !== "refused";
    if (this.at === null) return !isCostly && now - this.#askedAt > GRACE_MS;
    return everyMs !== null && Math.abs(now - this.at) > everyMs + 2 * heldMs + (REST_PER_COST + 3) * this.#costMs + GRACE_MS;
  }

  close() {
    this.#stop.abort();
  }

  async #run() {
    const { everyMs, whileHidden } = this.#options;
    while (!this.#stop.signal.aborted) {
      this.#askedAt = Date.now();
      if (whileHidden || !document.hidden) await this.#askOnce();
      if (everyMs === null && (this.at !== null || this.trouble?.kind === "refused")) return;
      const pauseMs = this.trouble || everyMs === null ? RETRY_MS : everyMs;
      const leftMs = Math.min(pauseMs, pauseMs - (Date.now() - this.#askedAt));
      await pause(Math.max(leftMs, pauseMs / 4, this.trouble ? 0 : REST_PER_COST * this.#costMs));
    }
  }

  async #askOnce() {
    try {
      const data = await this.#ask(this.#stop.signal);
      if (this.#stop.signal.aborted) return;
      if (this.#options.isCostly) this.#costMs = Math.min(Math.abs(Date.now() - this.#askedAt), GRACE_MS);
      this.#options.onAnswer(data, this.#askedAt);
      [this.data, this.at, this.trouble] = [data, this.#askedAt, null];
    } catch (error) {
      this.trouble = error instanceof Trouble ? error : new Trouble("failed", `The answer cannot be used: ${error}`);
      if (this.trouble.kind === "refused") this.data = null;
    }
    redraw();
  }
}

/** It ends early when the tab is shown again, since someone is then waiting for news. */
function pause(ms) {
  return new Promise((resolve) => {
    const end = () => {
      clearTimeout(timer);
      document.removeEventListener("visibilitychange", end);
      resolve();
    };
    const timer = setTimeout(end, ms);
    document.addEventListener("visibilitychange", end);
  });
}
