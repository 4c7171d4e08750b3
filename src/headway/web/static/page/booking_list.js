// The table of bookings below the calendar: one's own or everyone's, with buttons that change them.

import { askToCancel } from "./booking_cancel.js";
import { learn, serverNow } from "./booking_context.js";
import { controls } from "./booking_fields.js";
import { openChange } from "./booking_form.js";
import { holdingsText, secondsOf, timeText } from "./booking_text.js";
import { byId, fill, h } from "./dom.js";
import { HOUR, MINUTE } from "./local_time.js";
import { refresh } from "./refresh.js";
import { ask, mayAccess } from "./server.js";
import { badge, button, person, table } from "./widgets.js";

const COLUMNS = [
  { title: "Booking", cell: booking => [h("b", {}, booking.id), " ", booking.name] },
  { title: "User", cell: booking => person(booking.user) },
  { title: "State", cell: stateCell },
  { title: "When", cell: whenCell, kind: "line" },
  { title: "Holds", cell: holdsCell, kind: "line" },
  { title: "", cell: actionsCell, kind: "line" },
];

// What the table was last drawn from. A long one is slow to draw, and seldom changes.
let drawn;

export async function loadBookings(signal) {
  const everyone = localStorage.bookingsOf === "everyone";
  const list = await ask("/page/bookings", { everyone, signal });
  learn(list);
  fill(
    byId("whose-bookings"),
    whoseButton("me", `Mine (${list.own.toLocaleString()})`, !everyone),
    whoseButton("everyone", `Everyone's (${list.total.toLocaleString()})`, everyone),
  );
  const source = JSON.stringify([list.bookings, everyone, new Date().toDateString()]);
  if (source === drawn) return;
  drawn = source;
  const none = everyone ? "There are no bookings." : "You have no bookings.";
  const empty = `${none} Drag across free time to make one.`;
  fill(byId("bookings"), table(COLUMNS, list.bookings, empty));
}

function whoseButton(whose, label, isPressed) {
  const choose = () => {
    localStorage.bookingsOf = whose;
    refresh();
  };
  return button(label, choose, { "data-key": whose, "aria-pressed": isPressed });
}

function stateCell(booking) {
  if (booking.reason) return [badge(booking.promise), " ", booking.reason];
  if (!booking.release_at) return badge(booking.state);
  const release = ` It is idle, and will be released at ${timeText(booking.release_at)}.`;
  return [badge(booking.state), release];
}

function whenCell(booking) {
  return `${timeText(booking.start)} to ${timeText(booking.end)}`;
}

function holdsCell(booking) {
  const note = booking.provisional ? h("span", { class: "quiet" }, " (provisional)") : null;
  return [holdingsText(booking), note];
}

function actionsCell(booking) {
  if (!mayAccess(booking.user)) return null;
  const action = (label, act) =>
    button(label, () => act(booking), { "aria-label": `${label} ${booking.id}` });
  return h(
    "div",
    { class: "actions" },
    booking.state === "planned" ? action("Move", move) : null,
    action("Extend", extend),
    action("Shorten", shorten),
    action("Cancel", askToCancel),
  );
}

function move(booking) {
  openChange(booking);
  controls.from.focus();
}

// The new end is counted from the one in the table, so asking twice asks for the same.
function extend(booking) {
  openChange(booking, { until: secondsOf(booking.end) + HOUR });
}

// Propose an hour less, or half of what is left if that is less.
function shorten(booking) {
  const end = secondsOf(booking.end);
  const left = end - Math.max(secondsOf(booking.start), serverNow());
  const cut = Math.min(HOUR, Math.floor(left / 2 / MINUTE) * MINUTE);
  openChange(booking, { until: end - cut });
}
