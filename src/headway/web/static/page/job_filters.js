// The form that narrows the list of jobs. The address holds what it says, as in `#/jobs?user=ann`.

import { byId, fill, h } from "./dom.js";
import { refresh } from "./refresh.js";
import { me } from "./server.js";
import { watchTyping } from "./typing.js";

const FIELDS = ["text", "user", "state", "from", "to"];

const form = byId("job-filters");
let applied = new URLSearchParams();

export const stopTyping = watchTyping(form, apply);

// Set the form from an address. A field ignores a value that it could not have had.
export function showFilters(query) {
  stopTyping();
  offerUsers(query.get("user") ?? "");
  for (const name of FIELDS) form.elements[name].value = query.get(name) ?? "";
  const { text, state } = form.elements;
  text.value = text.value.slice(0, text.maxLength);
  if (state.selectedIndex < 0) state.value = "";
  applied = filters();
}

// The filters of the address. The form is ahead of these while somebody types.
export function appliedFilters() {
  return applied;
}

// The chosen user stays on offer even if they have been removed.
export function offerUsers(chosen = form.elements.user.value) {
  const names = new Set([me.user, ...(me.users ?? []), chosen].filter(Boolean));
  const options = [...names].map(name =>
    h("option", { value: name, "data-key": name }, name === me.user ? `${name} (you)` : name),
  );
  const { user } = form.elements;
  fill(user, h("option", { value: "" }, "Anyone"), options);
  if (user.value !== chosen) user.value = chosen;
}

// The fields that are filled in, as the query of an address.
function filters() {
  const query = new URLSearchParams();
  for (const name of FIELDS) {
    const value = form.elements[name].value.trim();
    if (value) query.set(name, value);
  }
  return query;
}

export function addressOf(query) {
  return query.size ? `#/jobs?${query}` : "#/jobs";
}

// Those filters as the server takes them. Both days are included, and they are the browser's.
export function searchFor(query) {
  const state = query.get("state");
  return {
    text: query.get("text"),
    user: query.get("user"),
    ...(state === "unfinished" ? { unfinished: true } : { state }),
    since: startOfDay(query.get("from"), 0),
    until: startOfDay(query.get("to"), 1),
  };
}

// In seconds since the epoch. A day does not always have 24 hours.
function startOfDay(day, daysLater) {
  const date = new Date(`${day}T12:00`);
  if (Number.isNaN(date.getTime())) return null;
  date.setDate(date.getDate() + daysLater);
  return date.setHours(0) / 1000;
}

function apply(isSameStep) {
  const address = addressOf(filters());
  if (address === addressOf(applied)) return false;
  applied = filters();
  if (isSameStep) history.replaceState(null, "", address);
  else history.pushState(null, "", address);
  refresh();
  return true;
}

form.onsubmit = event => event.preventDefault();
