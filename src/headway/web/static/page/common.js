// What every view uses: asking the server, and building the page out of text that stays text.

const token = new URLSearchParams(location.search).get("token") ?? "";
const byId = id => document.getElementById(id);
let me = { user: "", admin: false };

class Refusal extends Error {
  constructor(status, { message, earliest, parts }) {
    super(parts ? localised(parts) : message);
    Object.assign(this, { status, earliest });
  }
}

async function request(method, path, { body, signal, ...query } = {}) {
  const search = new URLSearchParams(Object.entries(query).filter(([, value]) => (value ?? "") !== ""));
  const headers = { Authorization: `Bearer ${token}`, "Content-Type": "application/json" };
  const url = `${path.startsWith("/") ? "" : "/api/v1/"}${path}?${search}`;
  const response = await fetch(url, { method, headers, signal, body: JSON.stringify(body), cache: "no-store" });
  if (!response.ok) throw new Refusal(response.status, await response.json());
  return response;
}

const ask = async (path, query) => (await request("GET", path, query)).json();
const mayAccess = user => me.admin || user === me.user;

// Ask for a change, and say what came of it.
async function change(path, done, options = {}) {
  try {
    const answer = await (await request("POST", path, options)).json();
    notify([done, ...warningsOf(answer)].join(" "));
  } catch (error) {
    notify(explain(error));
  }
  refresh();
}

function notify(text) {
  byId("notice").textContent = text;
  clearTimeout(notify.timer);
  notify.timer = setTimeout(() => (byId("notice").textContent = ""), 4000 + 40 * text.length);
}

function explain(error) {
  if (!(error instanceof Refusal)) return "The server does not answer. If it has restarted, run `headway ui` again.";
  return error.status === 401 ? "This page's token is no longer valid. Run `headway ui` again." : error.message;
}

// An element. Strings among its children are only ever text.
function h(tag, { style, onclick, ...attributes }, ...children) {
  const element = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) if (value != null) element.setAttribute(name, value);
  Object.assign(element.style, style);
  element.onclick = onclick ?? null;
  element.append(...children.flat(Infinity).filter(child => child || child === 0));
  return element;
}

// Give an element these children, and touch only what differs, so that focus and selections stay.
function fill(parent, ...children) {
  makeLike(parent, h("div", {}, children));
}

function makeLike(parent, model) {
  const [present, fresh] = [[...parent.childNodes], [...model.childNodes]];
  fresh.forEach((next, place) => {
    const old = present[place];
    if (!old) parent.append(next);
    else if (old.nodeName !== next.nodeName || old.dataset?.key !== next.dataset?.key) old.replaceWith(next);
    else if (old.nodeType === Node.TEXT_NODE) { if (old.data !== next.data) old.data = next.data; }
    else {
      for (const name of old.getAttributeNames()) if (!next.hasAttribute(name)) old.removeAttribute(name);
      for (const { name, value } of next.attributes) {
        if (old.getAttribute(name) === value) continue;
        if (name === "style") old.style.cssText = value; else old.setAttribute(name, value);
      }
      old.onclick = next.onclick;
      makeLike(old, next);
    }
  });
  for (const old of present.slice(fresh.length)) old.remove();
}

// A column is [title, function of a row, class]. Rows are told apart by their first value.
function table(columns, rows, empty) {
  if (!rows.length) return h("p", { class: "quiet" }, empty);
  const line = row => h("tr", { "data-key": Object.values(row)[0] }, columns.map(([, cell, kind]) => h("td", { class: kind }, cell(row))));
  const titles = columns.map(([title, , kind]) => h("th", { class: kind, scope: "col" }, title));
  return h("div", { class: "scrolls" }, h("table", {}, h("thead", {}, h("tr", {}, titles)), h("tbody", {}, rows.map(line))));
}

const TONES = {
  good: ["succeeded", "ready", "met", "active"],
  busy: ["running"],
  wary: ["paused", "draining", "full", "backing_off", "leaving", "at_risk"],
  bad: ["failed", "missed", "suspended", "unreachable", "login_refused", "no_credential", "away", "lost", "set_aside"],
};
const toneOf = state => Object.keys(TONES).find(tone => TONES[tone].includes(state)) ?? "quiet";
const badge = state => state && h("span", { class: `tight ${toneOf(state)}` }, state.replaceAll("_", " "));
const person = user => h("span", { class: "tight" }, h("span", { class: "swatch", style: { background: colourOf(user) } }), user);
const button = (label, onclick, attributes) => h("button", { type: "button", onclick, "data-key": label, ...attributes }, label);
const plural = (count, noun) => `${count.toLocaleString()} ${noun}${count === 1 ? "" : "s"}`;

// Each part is [tone, amount]. One that is there at all can be seen.
function meter(whole, ...parts) {
  const piece = ([tone, amount]) => amount > 0 && h("span", { class: tone, style: { width: `max(2px, ${(100 * amount) / whole}%)` } });
  return h("span", { class: "meter", "aria-hidden": true }, parts.map(piece));
}

function size(bytes) {
  const power = Math.min(Math.floor(Math.log2(bytes || 1) / 10), 5);
  return `${+(bytes / 1024 ** power).toFixed(1)}${"BKMGTP"[power]}`;
}

const CLOCK = new Intl.DateTimeFormat(undefined, { hour: "2-digit", minute: "2-digit", hourCycle: "h23" });
const DAY = new Intl.DateTimeFormat(undefined, { weekday: "short", day: "numeric", month: "short" });

// It takes what `new Date` does. Today's date goes without saying.
function when(time) {
  if (!time) return "";
  const date = new Date(time);
  const [day, year] = [date.toDateString() !== new Date().toDateString(), Math.abs(date - Date.now()) > 300 * 864e5];
  return [day && DAY.format(date), year && date.getFullYear(), CLOCK.format(date)].filter(Boolean).join(" ");
}

// A sentence of the server's comes in parts, each of them text or a time.
const written = (parts, write) => parts.map(part => (typeof part === "string" ? part : write(part.at))).join("");
const localised = parts => written(parts, when);

function warningsOf({ warnings, timed_warnings = [] }) {
  const local = new Map(timed_warnings.map(parts => [written(parts, utc => utc), localised(parts)]));
  return warnings.map(text => local.get(text) ?? text);
}
