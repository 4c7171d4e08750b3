// The parts that several views are made of.

import { colourOf } from "../colours.js";
import { h } from "./dom.js";

const STATES_BY_TONE = {
  good: ["succeeded", "ready", "met", "active"],
  busy: ["running"],
  wary: ["paused", "draining", "full", "backing_off", "leaving", "at_risk"],
  bad: [
    "failed",
    "missed",
    "suspended",
    "unreachable",
    "login_refused",
    "no_credential",
    "away",
    "lost",
    "set_aside",
  ],
};

// A table, or the sentence `empty` if there are no rows. `keyOf` tells the rows apart.
//
// A column has a `title`, and a function `cell` of the row. It may have a `kind`, which is a class:
// "wide" is hidden on a phone, "tight" does not wrap, and "prose" is a sentence. A column by which
// the rows are `sorted` says "ascending" or "descending".
export function table(columns, rows, empty, keyOf = row => Object.values(row)[0]) {
  if (!rows.length) return h("p", { class: "quiet" }, empty);
  const titles = columns.map(({ title, kind, sorted }) =>
    h("th", { class: kind, scope: "col", "aria-sort": sorted }, title),
  );
  const lines = rows.map(row => {
    const cells = columns.map(({ cell, kind }) => h("td", { class: kind }, cell(row)));
    return h("tr", { "data-key": keyOf(row) }, cells);
  });
  const head = h("thead", {}, h("tr", {}, titles));
  return h("div", { class: "scrolls" }, h("table", {}, head, h("tbody", {}, lines)));
}

// The name of a state, in its colour.
export function badge(state) {
  if (!state) return null;
  const tone = Object.keys(STATES_BY_TONE).find(each => STATES_BY_TONE[each].includes(state));
  return h("span", { class: `tight ${tone ?? "quiet"}` }, state.replaceAll("_", " "));
}

// The name of a user, after their colour.
export function person(user) {
  const swatch = h("span", { class: "swatch", style: { background: colourOf(user) } });
  return h("span", { class: "tight" }, swatch, user);
}

export function button(label, onclick, attributes) {
  return h("button", { type: "button", onclick, "data-key": label, ...attributes }, label);
}

// A bar in parts, each with a `tone` and an `amount` of the whole. Even the smallest can be seen.
export function meter(whole, ...parts) {
  const pieces = parts
    .filter(({ amount }) => amount > 0)
    .map(({ tone, amount }) => {
      const width = `max(2px, ${(100 * amount) / whole}%)`;
      return h("span", { class: tone, style: { width } });
    });
  return h("span", { class: "meter", "aria-hidden": true }, pieces);
}
