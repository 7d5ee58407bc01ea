// Showing text that users wrote: cut to a length, kept from reordering its neighbours, and with nothing invisible.

import { h } from "./dom.js";

// Controls, bidi and other format characters, and half surrogates. The two joiners are part of ordinary writing.
const INVISIBLE = /((?![\u200c\u200d])[\p{Cc}\p{Cf}\p{Cs}\p{Zl}\p{Zp}])/u;
const MAX_MARKS = 200;

/** With `lines`, tabs and line ends are kept as they are. */
export function text(given, { most = 300, lines = false } = {}) {
  const whole = String(given);
  const cut = whole.length > most ? whole.slice(0, most).replace(/[\ud800-\udbff]$/, "") : whole;
  const shown = [""];
  cut.split(INVISIBLE).forEach((piece, index) => {
    const isPlain = index % 2 === 0 || (lines && "\n\t".includes(piece));
    // Each mark is an element, so past a number of them the names go in as plain text.
    if (isPlain || shown.length > 2 * MAX_MARKS) shown[shown.length - 1] += isPlain ? piece : `‹${nameOf(piece)}›`;
    else shown.push(h("span.invisible", {}, nameOf(piece)), "");
  });
  return h("bdi", { dir: "ltr" }, shown, cut !== whole && "…");
}

/** For where there can be no elements: titles and labels. */
export function plain(given) {
  return given.slice(0, 100).split(INVISIBLE).map((piece, index) => (index % 2 ? `‹${nameOf(piece)}›` : piece)).join("");
}

/** A name as one word of a command that the user may paste, or `placeholder` if a shell would make more of it. */
export function shellWord(name, placeholder) {
  return /^\w[\w.-]{0,248}$/.test(name) ? name : placeholder;
}

function nameOf(character) {
  const code = character.codePointAt(0).toString(16).toUpperCase().padStart(4, "0");
  return { "\n": "\\n", "\r": "\\r", "\t": "\\t" }[character] ?? `U+${code}`;
}
