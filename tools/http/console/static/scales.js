// Round steps for a chart's axes.

import { KEPT_MS } from "./lag.js";

export const STEPS = 4;
const SECONDS = [0.25, 0.5, 1, 2, 5, 10, 15, 30];
const MINUTES = [1, 2, 5, 10, 15, 30].map((minutes) => minutes * 60);
const HOURS = [1, 2, 3, 6, 12].map((hours) => hours * 3600);
const DAY = 86_400;
const SHORTEST_SPAN_MS = 60_000;
const TICKS_MS = [15, 30, 60, 120, 300].map((seconds) => seconds * 1000);

/** The smallest round whole step of which STEPS reach `most`. */
export function countStep(most) {
  const least = Math.max(most / STEPS, 1);
  const power = 10 ** Math.floor(Math.log10(least));
  return [1, 1.5, 2, 2.5, 3, 4, 5, 7.5, 10].map((each) => each * power).find((step) => step >= least && Number.isInteger(step));
}

/** The same for seconds, with the unit that its labels are in. */
export function ageStep(most) {
  const step = [...SECONDS, ...MINUTES, ...HOURS].find((each) => each * STEPS >= most) ?? countStep(most / DAY) * DAY;
  const [unit, name] = [[DAY, "d"], [3600, "h"], [60, "min"], [1, "s"]].find(([each]) => step >= each) ?? [1, "s"];
  return { step, label: (seconds) => `${seconds / unit} ${name}` };
}

/** How much time to show so that `sinceMs` fits, and the round times within it to label. */
export function timeAxis(sinceMs, now) {
  const span = Math.max(now - Math.max(sinceMs, now - KEPT_MS), SHORTEST_SPAN_MS);
  const step = TICKS_MS.find((each) => each * 6 >= span);
  const ticks = [];
  for (let at = Math.ceil((now - span) / step) * step; at <= now; at += step) ticks.push(at);
  return { start: now - span, span, ticks };
}
