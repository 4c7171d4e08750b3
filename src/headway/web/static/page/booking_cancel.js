// The dialog that asks before a booking is given up.

import { termsText } from "./booking_text.js";
import { byId } from "./dom.js";
import { change, notify } from "./notices.js";
import { ignoreRepeats } from "./stray_input.js";

const dialog = byId("booking-cancel");

export function askToCancel(booking) {
  const { id, name, user } = booking;
  byId("booking-cancel-title").textContent = `Give up ${id}${name ? ` (${name})` : ""}?`;
  byId("booking-cancel-text").textContent = `${user} has it ${termsText(booking)}.`;
  byId("booking-give-up").onclick = () => {
    dialog.close();
    notify(`Cancelling ${id}…`);
    change(`bookings/${id}/cancel`, `Cancelled ${id}.`);
  };
  dialog.showModal();
}

ignoreRepeats(dialog);
byId("booking-keep").onclick = () => dialog.close();
