// The form that picks records. What is submitted goes into the address.

import { here, href } from "./address.js";
import { h } from "./dom.js";

const FIELDS = {
  from: { label: "From", class: "long", placeholder: "earliest, an offset, 10m, or 2026-01-31T12:00Z" },
  key: { label: "Key", placeholder: "any" },
  partition: { label: "Partition", placeholder: "all", inputmode: "numeric" },
};

/** `again` is called if the choice is the one already shown. */
export function selector(names, action, again) {
  const { parts, params } = here();
  function onsubmit(event) {
    event.preventDefault();
    const given = [...new FormData(event.target)].map(([name, value]) => [name, name === "key" ? value : value.trim()]);
    const address = href(parts, Object.fromEntries(given));
    if (address === href(parts, params)) again();
    else location.hash = address;
  }
  function field(name) {
    const { label, class: kind, ...props } = FIELDS[name];
    const input = h("input", { name, value: params[name], autocomplete: "off", autocapitalize: "off", spellcheck: "false", ...props });
    return h("label", { class: kind }, label, input);
  }
  return h("form.selector", { onsubmit }, names.map(field), h("button", { type: "submit" }, action));
}
