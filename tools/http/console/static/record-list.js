// Records as a list: a line for each, which opens to show the whole record.

import { h } from "./dom.js";
import { count } from "./format.js";
import { facts, muted } from "./parts.js";
import { redraw } from "./redraw.js";
import { text } from "./text.js";

const LINE_CHARS = 240;
const KEPT_CHARS = 20_000;
const KEPT_NAME_CHARS = 1000;
const KEPT_HEADERS = 50;

let serial = 0;

/** For JSON.parse. A number that would not print as it was stored (a 64-bit id, 1.50, 1e999) is kept as it was. */
export function keepDigits(_, value, context) {
  return typeof value === "number" && context?.source && context.source !== String(value) ? JSON.rawJSON(context.source) : value;
}

export const digitsOf = (number) => number.rawJSON ?? String(number);

/** What is shown of a record. It is of a bounded size, however large the record was. */
export function entryOf(record) {
  const isText = "value_base64" in record || typeof record.value === "string";
  const line = record.value_base64 ?? (isText ? record.value : JSON.stringify(record.value));
  const whole = isText || line.length > KEPT_CHARS ? line : JSON.stringify(record.value, null, 2);
  return {
    id: serial++,
    place: `${record.partition}:${digitsOf(record.offset)}`,
    time: record.timestamp ?? "no time",
    key: keyOf(record),
    wholeKey: spelled(record, "key", KEPT_NAME_CHARS),
    line: [isBinary(record, "value"), line === "" ? muted("empty") : text(copy(line, LINE_CHARS), { most: LINE_CHARS })],
    value: [isBinary(record, "value"), text(copy(whole, KEPT_CHARS), { most: KEPT_CHARS, lines: true })],
    cutChars: Math.max(whole.length - KEPT_CHARS, 0),
    headers: record.headers.slice(0, KEPT_HEADERS).map((header) => [text(copy(header.name, 300)), spelled(header, "value", KEPT_NAME_CHARS)]),
    cutHeaders: Math.max(record.headers.length - KEPT_HEADERS, 0),
    isOpen: false,
  };
}

export const keyOf = (holder) => spelled(holder, "key", 80);

/** An entry may have a `summary` in place of its line, and `more` facts. `onOpen` hears when one is opened. */
export function recordList(entries, { titles = ["Time", "Partition:offset", "Key", "Value"], onOpen } = {}) {
  const item = (entry) => {
    const ontoggle = (event) => {
      entry.isOpen = event.target.open;
      if (entry.isOpen) onOpen?.();
      redraw();
    };
    const cells = entry.summary ?? [entry.time, entry.place, entry.key, entry.line];
    const summary = h("summary", {}, cells.map((cell) => h("span", {}, cell)));
    return h("details", { key: entry.id, ontoggle }, summary, entry.isOpen && opened(entry));
  };
  return h("div.records", {}, h("div.titles", { "aria-hidden": "true" }, titles.map((title) => h("span", {}, title))), entries.map(item));
}

function opened(entry) {
  return h(
    "div.record",
    {},
    facts("pairs", [...(entry.more ?? []), ["Key", entry.wholeKey]]),
    h("pre", { tabindex: 0 }, entry.value),
    entry.cutChars > 0 && h("p.muted", {}, `${count(entry.cutChars)} more characters are not shown. `, h("code", {}, "lb consume"), " prints them all."),
    entry.headers.length > 0 && [h("h3", {}, "Headers"), facts("pairs", entry.headers)],
    entry.cutHeaders > 0 && h("p.muted", {}, `${count(entry.cutHeaders)} more headers are not shown.`),
  );
}

const isBinary = (holder, field) => `${field}_base64` in holder && h("span.tag", {}, "base64");

function spelled(holder, field, most) {
  const given = holder[`${field}_base64`] ?? holder[field];
  if (!given) return muted(given === "" ? "empty" : "none");
  return [isBinary(holder, field), text(copy(given, most), { most })];
}

/** Enough for `text` to see that it was cut. A mere slice would keep the whole string in memory. */
const copy = (string, most) => structuredClone(string.slice(0, most + 1));
