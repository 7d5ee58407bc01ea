// Views describe the page with `h`, and `render` makes it so. A string only ever becomes a text node or an attribute's
// value, so nothing is parsed as markup. Nodes are reused, which lets focus and selected text outlive a refresh.

const SVG = "http://www.w3.org/2000/svg";
const drawn = new WeakMap();

/** `h("td.number", {title}, ...children)`. `key` names a node among its siblings; false and null are left out. */
export function h(selector, props, ...children) {
  const [tag, ...classes] = selector.split(".");
  return { tag, props: { ...props, class: [...classes, props?.class].filter(Boolean).join(" ") || null }, children };
}

export function render(parent, children) {
  const focused = document.activeElement;
  fill(parent, children);
  if (focused?.isConnected && focused !== document.activeElement) focused.focus({ preventScroll: true }); // It moved.
}

function fill(parent, children) {
  const spare = new Map([...parent.childNodes].map((node) => [drawn.get(node)?.identity, node]));
  const nodes = children.flat(Infinity).flatMap((child, index) => {
    if (child === null || child === undefined || child === false || child === "") return [];
    const identity = `${child.tag} ${child.props?.key ?? index}`;
    const node = spare.get(identity) ?? create(parent, child);
    spare.delete(identity);
    if (child.tag) update(node, child);
    else if (node.data !== String(child)) node.data = child;
    drawn.set(node, { identity, props: child.props });
    return [node];
  });
  const kept = new Set(nodes);
  for (const node of [...parent.childNodes]) if (!kept.has(node)) node.remove();
  nodes.forEach((node, index) => {
    if (parent.childNodes[index] !== node) parent.insertBefore(node, parent.childNodes[index] ?? null);
  });
}

function create(parent, { tag }) {
  if (!tag) return document.createTextNode("");
  return tag === "svg" || parent.namespaceURI === SVG ? document.createElementNS(SVG, tag) : document.createElement(tag);
}

function update(element, { props, children }) {
  const before = drawn.get(element)?.props ?? {};
  for (const name of Object.keys({ ...before, ...props })) {
    const value = props[name] ?? false;
    if (name === "key" || value === (before[name] ?? false)) continue;
    if (name.startsWith("on")) element[name] = value || null;
    else if (name === "value") element.value = value === false ? "" : value;
    else if (value === false) element.removeAttribute(name);
    else element.setAttribute(name, value === true ? "" : value);
  }
  fill(element, children);
}
