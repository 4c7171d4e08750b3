// The calendar's view: it loads the chart, and fills the buttons and the labels around the canvas.

import { openBooking } from "./booking_form.js";
import { loadBookings } from "./booking_list.js";
import { CalendarCanvas, PAST_SHARE } from "./calendar_canvas.js";
import { clearDetails } from "./calendar_details.js";
import { CalendarInput } from "./calendar_input.js";
import { byId, fill, h } from "./dom.js";
import { plural } from "./format.js";
import { DAY, offsetName, zoneName } from "./local_time.js";
import { refresh } from "./refresh.js";
import { ask } from "./server.js";
import { badge, person } from "./widgets.js";

const MARGIN_PIXELS = 200;
const REST_MS = 150;

export const calendar = new CalendarCanvas(byId("timeline"), byId("board"));
const input = new CalendarInput(calendar);
let loaded = null; // The window whose history was last asked for, and the span that was in view.
let restTimer;

// History is asked for a little beyond what is in view, so that a small move finds it there.
function historyWindow() {
  const margin = calendar.span / 8;
  const top = byId("board").scrollTop;
  return {
    since: Math.floor(calendar.start - margin),
    until: Math.ceil(calendar.end + margin),
    top: Math.floor(top - MARGIN_PIXELS),
    bottom: Math.ceil(top + innerHeight + MARGIN_PIXELS),
  };
}

function lacksHistory() {
  if (!loaded || calendar.start > calendar.now) return false;
  const hasTimes = loaded.since <= calendar.start && calendar.end <= loaded.until;
  const { scrolled, height } = calendar;
  const hasLanes = loaded.top <= scrolled && scrolled + height <= loaded.bottom;
  return !(hasTimes && hasLanes && loaded.span === calendar.span);
}

async function load(signal) {
  const wanted = historyWindow();
  loaded = { ...wanted, span: calendar.span };
  const [chart] = await Promise.all([
    ask("/page/calendar", { ...wanted, signal }),
    loadBookings(signal),
  ]);
  if (input.isProposing) return;
  const hadChosen = Boolean(calendar.chosen);
  fill(byId("lanes"), chart.lanes.map(laneLabel));
  calendar.showChart(chart);
  if (hadChosen && !calendar.chosen) clearDetails();
  byId("no-workers").hidden = chart.lanes.length > 0;
  const users = new Set(chart.items.map(item => item.user).filter(Boolean));
  fill(byId("legend"), [...users].sort().map(person));
}

function leave() {
  clearTimeout(restTimer);
  input.cancel();
  input.choose([]);
}

export const calendarView = { load, leave };

function laneLabel(lane) {
  const cpuPixels = (lane.gpus[0]?.top ?? lane.top + lane.height) - lane.top - 1;
  const cpus = h("small", { class: "quiet" }, plural(lane.cpus, "CPU"));
  const attributes = {
    type: "button",
    "data-key": lane.name,
    "aria-label": `Book ${lane.name}`,
    onclick: () => openBooking({ worker: lane.name }),
    style: { height: `${lane.height}px` },
  };
  return h(
    "button",
    attributes,
    labelLine(cpuPixels / 2, h("b", {}, lane.name)),
    labelLine(cpuPixels / 2, lane.state === "ready" ? cpus : badge(lane.state)),
    lane.gpus.map(gpu => labelLine(gpu.height, h("small", { class: "quiet" }, `GPU ${gpu.id}`))),
  );
}

function labelLine(pixels, content) {
  return h("span", { style: { height: `${pixels}px`, lineHeight: `${pixels}px` } }, content);
}

function showZone() {
  const first = offsetName(calendar.start);
  const last = offsetName(calendar.end);
  const offsets = first === last ? first : `${first} to ${last}`;
  fill(byId("zone-offset"), offsets === byId("zone-name").textContent ? "" : offsets);
}

calendar.onDraw = () => {
  showZone();
  clearTimeout(restTimer);
  if (lacksHistory()) restTimer = setTimeout(refresh, REST_MS);
};
byId("zone-name").textContent = zoneName();
byId("book").onclick = () => openBooking();
for (const each of byId("calendar").querySelectorAll("[data-span]")) {
  each.onclick = () => calendar.showFromNow(Number(each.dataset.span));
}
for (const each of byId("calendar").querySelectorAll("[data-zoom]")) {
  each.onclick = () => calendar.zoom(Number(each.dataset.zoom), PAST_SHARE);
}
for (const each of byId("calendar").querySelectorAll("[data-move]")) {
  each.onclick = () => calendar.move(Number(each.dataset.move));
}

// A canvas does not follow the theme by itself.
const redraw = () => calendar.draw();
new MutationObserver(redraw).observe(document.documentElement, { attributeFilter: ["data-theme"] });
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", redraw);
calendar.showFromNow(DAY);
