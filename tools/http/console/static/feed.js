// Asking one question again and again, and knowing how old the answer is.

import { Trouble } from "./api.js";
import { redraw } from "./redraw.js";

const RETRY_MS = 2000;
export const GRACE_MS = 5000;

export class Feed {
  data = null;
  /** When `data` was asked for. It is by the wall clock, since the monotonic one stops while a machine sleeps. */
  at = null;
  trouble = null;
  #ask;
  #options;
  #askedAt = Date.now();
  #stop = new AbortController();

  /** `ask` takes an abort signal. Without `everyMs`, it asks only until it has an answer. `heldMs` is a long poll's wait. */
  constructor(ask, { everyMs = null, heldMs = 0, whileHidden = false, onAnswer = () => {} } = {}) {
    this.#ask = ask;
    this.#options = { everyMs, heldMs, whileHidden, onAnswer };
    this.#run();
  }

  /** Whether an answer is overdue, or the last attempt failed. A refusal is an answer. */
  isStale(now) {
    const { everyMs, heldMs } = this.#options;
    if (this.trouble) return this.trouble.kind !== "refused";
    if (this.at === null) return now - this.#askedAt > GRACE_MS;
    return everyMs !== null && Math.abs(now - this.at) > everyMs + 2 * heldMs + GRACE_MS;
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
      await pause(Math.min(pauseMs, Math.max(pauseMs - (Date.now() - this.#askedAt), pauseMs / 4)));
    }
  }

  async #askOnce() {
    try {
      const data = await this.#ask(this.#stop.signal);
      if (this.#stop.signal.aborted) return;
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
