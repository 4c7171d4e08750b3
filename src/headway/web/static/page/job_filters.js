// The form that narrows the list of jobs. The address holds what it says, as in `#/jobs?user=ann`.

import { byId, fill, h } from "./dom.js";
import { refresh } from "./refresh.js";
import { me } from "./server.js";

const FIELDS = ["text", "user", "state", "from", "to"];
const TYPING_PAUSE_MS = 300;

const form = byId("job-filters");
let typingTimer;
// The field that the current entry of the browser's history was made for.
let lastEdited = null;
let applied = new URLSearchParams();

// Set the form from an address. A field ignores a value that it could not have had.
export function showFilters(query) {
  stopEditing();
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

export function stopEditing() {
  clearTimeout(typingTimer);
  lastEdited = null;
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

// Edits of one field in a row share an entry of the history, so that Back undoes a whole search.
function apply(field) {
  clearTimeout(typingTimer);
  const address = addressOf(filters());
  if (address === addressOf(applied)) return;
  applied = filters();
  if (field === lastEdited && field.type !== "select-one") history.replaceState(null, "", address);
  else history.pushState(null, "", address);
  lastEdited = field;
  refresh();
}

form.oninput = ({ target }) => {
  clearTimeout(typingTimer);
  if (target.type === "select-one") apply(target);
  else typingTimer = setTimeout(() => apply(target), TYPING_PAUSE_MS);
};
form.onsubmit = event => {
  event.preventDefault();
  apply(document.activeElement);
};
