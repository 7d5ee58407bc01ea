// What a topic's settings say about taking records.

import { counted, size } from "./format.js";
import { badge } from "./parts.js";

export const LIMIT_SETTINGS = ["lb.closed", "lb.backlog.max.records", "lb.backlog.max.bytes", "lb.backlog.policy"];

export const closedReason = (settings) => settings?.["lb.closed"] || null;
export const openBadge = (settings) => (closedReason(settings) ? badge("bad", "Closed") : badge("good", "Open"));

/** In words, or null if there is none. */
export function backlogLimit(settings) {
  const [records, bytes] = ["records", "bytes"].map((each) => Number(settings[`lb.backlog.max.${each}`] || -1));
  const limits = [records >= 0 && counted(records, "record"), bytes >= 0 && size(bytes)].filter(Boolean);
  return limits.length ? `${limits.join(" or ")}, then ${settings["lb.backlog.policy"] ?? "reject"}` : null;
}
