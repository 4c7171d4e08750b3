// Building the page out of text that stays text.

export const byId = id => document.getElementById(id);

// An element. Strings among its children are only ever text.
export function h(tag, { style, onclick, ...attributes }, ...children) {
  const element = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes))
    if (value != null) element.setAttribute(name, value);
  Object.assign(element.style, style);
  element.onclick = onclick ?? null;
  element.append(...children.flat(Infinity).filter(child => child || child === 0));
  return element;
}

// Give an element these children, and touch only what differs, so that focus and selections stay.
export function fill(parent, ...children) {
  makeLike(parent, h("div", {}, children));
}

function makeLike(parent, model) {
  const [present, fresh] = [[...parent.childNodes], [...model.childNodes]];
  fresh.forEach((next, place) => {
    const old = present[place];
    if (!old) parent.append(next);
    else if (old.nodeName !== next.nodeName || old.dataset?.key !== next.dataset?.key)
      old.replaceWith(next);
    else if (old.nodeType === Node.TEXT_NODE) {
      if (old.data !== next.data) old.data = next.data;
    } else {
      for (const name of old.getAttributeNames())
        if (!next.hasAttribute(name)) old.removeAttribute(name);
      for (const { name, value } of next.attributes) {
        if (old.getAttribute(name) === value) continue;
        if (name === "style") old.style.cssText = value;
        else old.setAttribute(name, value);
      }
      old.onclick = next.onclick;
      makeLike(old, next);
    }
  });
  for (const old of present.slice(fresh.length)) old.remove();
}
