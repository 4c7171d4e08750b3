// The table of bookings, below the calendar.

import { byId, fill } from "./dom.js";
import { plural, when } from "./format.js";
import { change } from "./notices.js";
import { ask, mayAccess } from "./server.js";
import { badge, button, person, table } from "./widgets.js";

export const holdings = workers =>
  workers
    .map(
      ({ name, cpus, gpus }) =>
        `${name}: ${plural(cpus, "CPU")}${gpus.length ? `, GPU ${gpus.join(", ")}` : ""}`,
    )
    .join("; ");
const BOOKING_COLUMNS = [
  ["Booking", each => [each.id, " ", each.name]],
  ["User", each => person(each.user), "wide"],
  ["When", each => `${when(each.start)} to ${when(each.end)}`],
  ["Holds", each => holdings(each.workers), "wide"],
  ["State", each => (each.reason ? [badge(each.promise), " ", each.reason] : badge(each.state))],
  [
    "",
    each =>
      mayAccess(each.user) &&
      button(
        "Cancel",
        () =>
          confirm(`Give up ${each.id}?`) &&
          change(`bookings/${each.id}/cancel`, `Cancelled ${each.id}.`),
        { "aria-label": `Cancel ${each.id}` },
      ),
  ],
];

export async function loadBookings(signal) {
  const bookings = await ask("bookings", { finished: 0, signal });
  bookings.sort((a, b) => Date.parse(a.start) - Date.parse(b.start));
  fill(
    byId("bookings"),
    table(
      BOOKING_COLUMNS,
      bookings.slice(0, 200),
      "There are no bookings. Drag across free time to make one.",
    ),
  );
}
