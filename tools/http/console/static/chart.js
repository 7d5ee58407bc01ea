// Depth and age over time: depth is an area on the left axis, and age a line on the right one.
// Places are percentages, so nothing is measured and the labels keep their size at any width.

import { h } from "./dom.js";
import { clock, compact, count, counted, duration } from "./format.js";
import { redraw } from "./redraw.js";
import { STEPS, ageStep, countStep, timeAxis } from "./scales.js";

const NEAR_MS = 4000;
const SPARK_MS = 120_000;

/** The time that the pointer or the keyboard has picked. */
let pickedAt = null;

export function chart(allPoints, now, name) {
  const { start, span, ticks } = timeAxis(allPoints[0]?.at ?? now, now);
  const points = allPoints.filter((point) => point.at >= start && point.at <= now);
  const depthStep = countStep(largest(points, "depth"));
  const age = ageStep(largest(points, "age"));
  const x = (at) => ((at - start) / span) * 100;
  const y = { depth: height("depth", depthStep * STEPS), age: height("age", age.step * STEPS) };
  const picked = pickedAt === null ? points.at(-1) : nearest(points, pickedAt, Math.max(NEAR_MS, span / 100));
  const levels = Array.from({ length: STEPS + 1 }, (_, index) => [index, `${100 - (index * 100) / STEPS}%`]);
  const pickedX = `${x(picked?.at ?? Math.max(pickedAt ?? now, start))}%`;
  const controls = {
    role: "slider",
    tabindex: 0,
    "aria-label": `Depth and age of ${name} over time`,
    "aria-valuemin": 0,
    "aria-valuemax": Math.max(points.length - 1, 0),
    "aria-valuenow": Math.max(points.indexOf(picked), 0),
    "aria-valuetext": picked ? `${clock(picked.at)}: ${counted(picked.depth, "record")}, ${duration(picked.age)} old` : "No figures",
    onpointermove: (event) => pick(start + span * shareAcross(event)),
    onpointerdown: (event) => pick(start + span * shareAcross(event)),
    onpointerleave: (event) => event.pointerType === "mouse" && pick(null),
    onfocus: () => pick(pickedAt ?? points.at(-1)?.at),
    onblur: () => pick(null),
    onkeydown: (event) => step(event, points, picked),
  };
  return h(
    "figure.chart",
    {},
    h(
      "figcaption",
      {},
      h("span.depth", {}, "Depth", h("i", {}, " in records"), h("b", {}, count(picked?.depth))),
      h("time", {}, picked ? `at ${clock(picked.at)}` : `no figures at ${clock(pickedAt ?? now)}`),
      h("span.age", {}, "Age", h("i", {}, " of the oldest"), h("b", {}, duration(picked?.age))),
    ),
    h(
      "div.plot",
      controls,
      h(
        "svg",
        { "aria-hidden": "true" },
        h("g", {}, gaps(points, now).map(([from, to]) => gap(x(from), x(to)))),
        levels.map(([index, level]) => [
          h("line.grid", { x1: 0, x2: "100%", y1: level, y2: level }),
          h("text.depth", { x: -8, y: level, dy: 4 }, compact(index * depthStep)),
          h("text.age", { x: "100%", dx: 8, y: level, dy: 4 }, age.label(index * age.step)),
        ]),
        h("g.times", {}, ticks.map((at) => timeLabel(at, x(at), (at / (ticks[1] - ticks[0])) % 2))),
        x(points[0]?.at ?? now) > 75 && h("text", { x: "40%", y: "39%" }, "This fills while the page is open"),
        curves("svg", points, x, y),
        pickedAt !== null && h("line.picked", { x1: pickedX, x2: pickedX, y1: 0, y2: "100%" }),
        picked && ["depth", "age"].map((each) => h("circle", { class: each, cx: pickedX, cy: `${y[each](picked)}%`, r: 3.5 })),
      ),
    ),
  );
}

/** The last two minutes, each curve to its own scale. */
export function sparkline(allPoints, now) {
  const points = allPoints.filter((point) => point.at >= now - SPARK_MS && point.at <= now);
  const { start, span } = timeAxis(points[0]?.at ?? now, now);
  const y = { depth: height("depth", Math.max(largest(points, "depth"), 20)), age: height("age", Math.max(largest(points, "age"), 1)) };
  return curves("svg.sparkline", points, (at) => ((at - start) / span) * 100, y);
}

const largest = (points, field) => Math.max(0, ...points.map((point) => point[field]));
const height = (field, top) => (point) => 100 - (point[field] / top) * 100;

function curves(selector, points, x, y) {
  const runs = [];
  for (const point of points) point.joins && runs.length ? runs.at(-1).push(point) : runs.push([point]);
  const across = (point) => x(point.at).toFixed(2);
  // "h0" lets a run of one point show as a dot.
  const line = (run, field) => `M${run.map((point) => `${across(point)} ${y[field](point).toFixed(2)}`).join("L")}h0`;
  return h(
    selector,
    { viewBox: "0 0 100 100", preserveAspectRatio: "none", "aria-hidden": "true" },
    h("path.area", { d: runs.map((run) => `${line(run, "depth")}V100H${across(run[0])}Z`).join("") }),
    ["depth", "age"].map((field) => h("path.curve", { class: field, d: runs.map((run) => line(run, field)).join("") })),
  );
}

function gaps(points, now) {
  const between = points.flatMap((point, index) => (index && !point.joins ? [[points[index - 1].at, point.at]] : []));
  return points.length && now - points.at(-1).at > 2 * NEAR_MS ? [...between, [points.at(-1).at, now]] : between;
}

function gap(from, to) {
  return [
    h("rect.gap", { x: `${from}%`, width: `${to - from}%`, height: "100%" }),
    to - from > 8 && h("text", { x: `${(from + to) / 2}%`, y: 18 }, "no figures"),
  ];
}

function timeLabel(at, place, isOdd) {
  const props = { x1: `${place}%`, x2: `${place}%`, y1: "100%", y2: "102%" };
  return [h("line.grid", props), h("text", { class: isOdd && "odd", x: `${place}%`, y: "100%", dy: 20 }, clock(at))];
}

function nearest(points, at, withinMs) {
  const distance = (point) => Math.abs(point.at - at);
  return points.filter((point) => distance(point) <= withinMs).sort((a, b) => distance(a) - distance(b))[0];
}

function shareAcross(event) {
  const { left, width } = event.currentTarget.getBoundingClientRect();
  return Math.min(Math.max((event.clientX - left) / width, 0), 1);
}

function step(event, points, picked) {
  const index = picked ? points.indexOf(picked) : points.length;
  const to = { ArrowLeft: index - 1, ArrowRight: index + 1, PageDown: index - 15, PageUp: index + 15, Home: 0, End: Infinity }[event.key];
  if (to === undefined || event.altKey || event.metaKey) return;
  event.preventDefault();
  pick(points[Math.min(Math.max(to, 0), points.length - 1)]?.at);
}

function pick(at) {
  pickedAt = at ?? null;
  redraw();
}
