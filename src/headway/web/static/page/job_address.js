// What the address says about a job's page, as in `#/jobs/7?sort=-result.acc&filter=lr%3D0.1`.

import { h } from "./dom.js";
import { refresh } from "./refresh.js";

// Everything that can be chosen. A column is named by its id, such as `values.lr`.
export function choicesOf(query) {
  return {
    state: query.get("state") ?? "",
    filter: query.get("filter") ?? "",
    sort: query.getAll("sort"),
    page: Math.max(wholeNumber(query.get("page")) ?? 1, 1),
    task: wholeNumber(query.get("task")),
    x: query.get("x"),
    y: query.get("y"),
    colour: query.get("colour"),
    xScale: scaleOf(query.get("xScale")),
    yScale: scaleOf(query.get("yScale")),
  };
}

function wholeNumber(text) {
  return /^\d{1,15}$/.test(text) ? Number(text) : null;
}

function scaleOf(text) {
  return text === "linear" || text === "log" ? text : "";
}

// The present address with some choices changed. Null or an empty one is taken out.
function addressWith(changes) {
  const [path, search] = location.hash.split("?");
  const query = new URLSearchParams(search);
  for (const [name, values] of Object.entries(changes)) {
    query.delete(name);
    for (const value of [values].flat()) {
      if (value !== null && value !== "") query.append(name, value);
    }
  }
  return query.size ? `${path}?${query}` : path;
}

// Change some choices, as a step that Back undoes.
export function choose(changes) {
  const address = addressWith(changes);
  if (address !== location.hash) history.pushState(null, "", address);
  refresh();
}

// Change some choices within the latest step.
export function amend(changes) {
  history.replaceState(history.state, "", addressWith(changes));
  refresh();
}

// A link to this page with other choices. A plain click calls `follow`, and leaves the rest in place.
export function choiceLink(changes, follow, attributes, ...children) {
  const onclick = event => {
    if (event.ctrlKey || event.metaKey || event.shiftKey) return;
    event.preventDefault();
    follow();
  };
  return h("a", { href: addressWith(changes), onclick, ...attributes }, children);
}
