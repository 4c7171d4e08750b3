// Building the page out of text that stays text.

const HANDLERS = ["onclick", "onchange", "oninput", "onkeydown"];

export const byId = id => document.getElementById(id);

// Make an element. Strings among its children are only ever text, and empty children are left out.
// Besides attributes, `properties` may have a `style` object and the functions in HANDLERS.
export function h(tag, properties, ...children) {
  return build(document.createElement(tag), properties, children);
}

// Make an element of an SVG drawing, as `h` does.
export function svg(tag, properties, ...children) {
  return build(document.createElementNS("http://www.w3.org/2000/svg", tag), properties, children);
}

function build(element, properties, children) {
  for (const [name, value] of Object.entries(properties)) {
    if (value === null || value === undefined) continue;
    if (name === "style") Object.assign(element.style, value);
    else if (HANDLERS.includes(name)) element[name] = value;
    else if (value !== false || name.startsWith("aria-")) element.setAttribute(name, value);
  }
  for (const child of children.flat(Infinity)) {
    if (child || child === 0) element.append(child);
  }
  return element;
}

// Give an element these children, and touch only what differs, so that focus and selections stay.
// A child with a `data-key` is known by that wherever it moves, and any other by its place.
export function fill(parent, ...children) {
  updateChildren(parent, h("div", {}, children));
}

function updateChildren(parent, model) {
  const present = byIdentity(parent.childNodes);
  const wanted = byIdentity(model.childNodes);
  for (const [identity, node] of present) {
    if (!wanted.has(identity)) node.remove();
  }
  let next = parent.firstChild;
  for (const [identity, fresh] of wanted) {
    const node = present.get(identity) ?? fresh;
    if (node !== fresh) update(node, fresh);
    if (node === next) next = next.nextSibling;
    else parent.insertBefore(node, next);
  }
}

// Name each node by its tag, its key, and how many before it have the same two.
function byIdentity(nodes) {
  const counts = new Map();
  const named = new Map();
  for (const node of nodes) {
    const kind = `${node.nodeName} ${node.dataset?.key ?? ""}`;
    const count = counts.get(kind) ?? 0;
    counts.set(kind, count + 1);
    named.set(`${count} ${kind}`, node);
  }
  return named;
}

function update(node, model) {
  if (node.nodeType !== Node.ELEMENT_NODE) {
    if (node.data !== model.data) node.data = model.data;
    return;
  }
  for (const name of node.getAttributeNames()) {
    if (!model.hasAttribute(name)) node.removeAttribute(name);
  }
  for (const { name, value } of model.attributes) {
    if (node.getAttribute(name) === value) continue;
    // The page's content policy forbids setting a style as an attribute.
    if (name === "style") node.style.cssText = value;
    else node.setAttribute(name, value);
  }
  for (const name of HANDLERS) node[name] = model[name];
  updateChildren(node, model);
}
