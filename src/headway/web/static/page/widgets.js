// The parts that several views are made of.

import { colourOf } from "../colours.js";
import { h } from "./dom.js";

// A column is [title, function of a row, class]. Rows are told apart by their first value.
export function table(columns, rows, empty) {
  if (!rows.length) return h("p", { class: "quiet" }, empty);
  const line = row =>
    h(
      "tr",
      { "data-key": Object.values(row)[0] },
      columns.map(([, cell, kind]) => h("td", { class: kind }, cell(row))),
    );
  const titles = columns.map(([title, , kind]) => h("th", { class: kind, scope: "col" }, title));
  return h(
    "div",
    { class: "scrolls" },
    h("table", {}, h("thead", {}, h("tr", {}, titles)), h("tbody", {}, rows.map(line))),
  );
}

const TONES = {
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
const toneOf = state => Object.keys(TONES).find(tone => TONES[tone].includes(state)) ?? "quiet";
export const badge = state =>
  state && h("span", { class: `tight ${toneOf(state)}` }, state.replaceAll("_", " "));
export const person = user =>
  h(
    "span",
    { class: "tight" },
    h("span", { class: "swatch", style: { background: colourOf(user) } }),
    user,
  );
export const button = (label, onclick, attributes) =>
  h("button", { type: "button", onclick, "data-key": label, ...attributes }, label);

// Each part is [tone, amount]. One that is there at all can be seen.
export function meter(whole, ...parts) {
  const piece = ([tone, amount]) =>
    amount > 0 &&
    h("span", { class: tone, style: { width: `max(2px, ${(100 * amount) / whole}%)` } });
  return h("span", { class: "meter", "aria-hidden": true }, parts.map(piece));
}
