// The form that books, and what it offers when it is refused.

import { holdings } from "./booking_list.js";
import { calendar, HOUR, MINUTE, seconds } from "./calendar.js";
import { byId, fill, h } from "./dom.js";
import { warningsOf, when } from "./format.js";
import { explain, notify } from "./notices.js";
import { refresh } from "./refresh.js";
import { request } from "./server.js";
import { button } from "./widgets.js";

export const booking = {
  dialog: byId("booking"),
  fields: byId("booking").querySelector("form").elements,

  open(
    from = Math.ceil(calendar.now / HOUR) * HOUR,
    until = from + HOUR,
    { on = "", cpus = "", gpus = 0 } = {},
  ) {
    const option = name => h("option", { value: name }, name || "Any");
    this.fields.on.replaceChildren(...["", ...calendar.lanes.map(lane => lane.name)].map(option));
    const local = time =>
      new Date((time - new Date(time * 1000).getTimezoneOffset() * 60) * 1000)
        .toISOString()
        .slice(0, 16);
    const values = {
      from: local(from),
      until: local(until),
      on,
      cpus,
      gpus,
      memory: "",
      label: "",
    };
    for (const [name, value] of Object.entries(values)) this.fields[name].value = value;
    fill(byId("refusal"));
    this.dialog.showModal();
    this.fields.book.focus();
  },

  // The form knows only minutes, so the present one means now.
  terms() {
    const { from, until, on, cpus, gpus, memory, label } = this.fields;
    const [start, end] = [new Date(from.value), new Date(until.value)];
    const present = seconds(start) <= calendar.now && calendar.now < seconds(start) + 2 * MINUTE;
    return {
      start: present ? new Date(calendar.now * 1000) : start,
      end,
      on: on.value ? [on.value] : [],
      cpus: +cpus.value || undefined,
      gpus: +gpus.value,
      memory: Math.ceil(memory.value * 2 ** 30) || undefined,
      name: label.value.trim() || undefined,
    };
  },

  async send(body) {
    if (this.sending) return;
    this.sending = true;
    try {
      const made = await (await request("POST", "bookings", { body })).json();
      this.dialog.close();
      const provisional = made.provisional ? ["That place is provisional until it begins."] : [];
      notify(
        [
          `Booked ${made.id} from ${when(made.start)} to ${when(made.end)}, on ${holdings(made.workers)}.`,
          ...provisional,
          ...warningsOf(made),
        ].join(" "),
      );
      refresh();
    } catch (error) {
      this.refused(body, error);
    } finally {
      this.sending = false;
    }
  },

  // The lines after the first tell what to type, where here there are buttons.
  refused(body, error) {
    const text = explain(error);
    const start = error.earliest && new Date(error.earliest);
    const later = { ...body, start, end: start && new Date(+start + (body.end - body.start)) };
    const restarts = text.match(/(It would restart .*) To do that, add --force\./);
    const vacant = text.match(/^(\S+) has room then: /m)?.[1];
    const offers = [
      start && button(`Book from ${when(start)}`, () => this.send(later), { class: "first" }),
      vacant && button(`Book on ${vacant}`, () => this.send({ ...body, on: [vacant] })),
      restarts && button("Book and restart", () => this.send({ ...body, force: true })),
    ].filter(Boolean);
    const cause = offers.length ? [text.split("\n")[0], restarts?.[1]] : [text];
    const lines = new Set(
      cause.filter(Boolean).map(line => line.replace(" To do that, add --force.", "")),
    );
    fill(
      byId("refusal"),
      h("p", { class: "trouble" }, [...lines].join("\n")),
      h("div", { class: "bar" }, offers),
    );
    byId("refusal").querySelector("button")?.focus();
  },
};

booking.dialog.querySelector("form").onsubmit = event => {
  event.preventDefault();
  booking.send(booking.terms());
};
booking.dialog.oninput = () => fill(byId("refusal"));
booking.fields.close.onclick = () => booking.dialog.close();
