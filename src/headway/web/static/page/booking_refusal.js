// Why the booking form's request was not carried out, and the ways on from there.

import { controlOf, controls } from "./booking_fields.js";
import { gpusText, sentenceText, timeText } from "./booking_text.js";
import { byId, h } from "./dom.js";
import { button } from "./widgets.js";

const MOST_RESTARTS_LISTED = 20;

export function clearProblem() {
  byId("refusal").replaceChildren();
  for (const control of controls) control.removeAttribute("aria-invalid");
}

// Show a sentence, and mark the `control` that it is about, if any.
export function showProblem(sentence, control) {
  clearProblem();
  byId("refusal").append(h("p", { class: "trouble" }, sentence));
  byId("refusal").scrollIntoView({ block: "nearest" });
  control?.setAttribute("aria-invalid", "true");
  control?.focus();
}

// Show a refusal of the server's. The focus goes to none of its buttons, which a stray key would
// then press. `verb` is "Book" or "Change", and the two functions are called by the buttons.
export function showRefusal({ parts, field, offers, restarts }, { verb, takeOffer, restart }) {
  showProblem(sentenceText(parts), field ? controlOf(field) : null);
  const buttons = offers.map(offer => button(offerText(offer, verb), () => takeOffer(offer)));
  if (restarts.length) byId("refusal").append(restartPart(restarts, verb, restart));
  const otherwise = restarts.length ? h("span", {}, "Or instead:") : null;
  if (buttons.length) byId("refusal").append(h("div", { class: "bar" }, otherwise, buttons));
  byId("refusal").scrollIntoView({ block: "nearest" });
}

function offerText({ start, end, worker, gpu_ids: gpuIds }, verb) {
  const action = verb === "Book" ? "Book" : "Move to";
  if (start) {
    const time = start === "now" ? start : timeText(start);
    return verb === "Book" ? `Book from ${time}` : `Move to ${time}`;
  }
  if (end) return `Extend until ${timeText(end)}`;
  if (gpuIds) return `${action} ${gpusText(gpuIds)} of ${worker}`;
  if (worker === controls.worker.value) return `${action} other GPUs of ${worker}`;
  return verb === "Book" ? `Book on ${worker}` : `Move to ${worker}`;
}

// A restart takes two different controls, so no repeated key or click can bring it about.
function restartPart(restarts, verb, restart) {
  const lines = restarts
    .slice(0, MOST_RESTARTS_LISTED)
    .map(({ name, user, ran_for: ranFor }) => `${name} of ${user}, which has run for ${ranFor}`);
  if (restarts.length > lines.length) lines.push(`and ${restarts.length - lines.length} more`);
  const tasks = restarts.map(({ task }) => task);
  const go = button(`${verb} and restart`, () => restart(tasks), { class: "bad", disabled: true });
  const consent = h("input", { type: "checkbox" });
  consent.onchange = () => go.toggleAttribute("disabled", !consent.checked);
  const items = lines.map(line => h("li", {}, line));
  const label = h("label", {}, consent, " This work may be lost");
  return h("div", {}, h("ul", {}, items), h("div", { class: "bar" }, label, go));
}
