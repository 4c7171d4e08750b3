// The form that makes a booking or changes one: opening it, and sending what it says.
// Times are seconds since 1970.

import { isAhead, serverNow } from "./booking_context.js";
import * as fields from "./booking_fields.js";
import { clearProblem, showProblem, showRefusal } from "./booking_refusal.js";
import { sentenceText, termsText } from "./booking_text.js";
import { byId } from "./dom.js";
import { warningsOf } from "./format.js";
import { HOUR, snapAfter } from "./local_time.js";
import { notify } from "./notices.js";
import { refresh } from "./refresh.js";
import { ask, explain, NoAnswer, post } from "./server.js";
import { ignoreRepeats } from "./stray_input.js";
import { FieldError } from "./time_field.js";

const PATIENCE_MS = 60_000;
const LENGTH_SHOWN_EVERY_MS = 1000;

const dialog = byId("booking");
const { controls } = fields;

// Each opening of the dialog is a form of its own, and an answer is shown only in the one that
// asked. A form has a `verb`, a `path`, and if it makes a booking, the `key` of all its requests.
let form = null;
let lengthTimer;

// The key of each request that has had no answer, by its path and its terms. The server carries
// out only one request with a key, so to ask for the same again is safe, even from another form.
const unansweredKeys = new Map();

// Open the form for a new booking. It is from now if `from` is not in the future, or if only
// `until` is given. With neither, it is for the next whole hour.
export function openBooking({ from, until, worker, gpuIds, cpus } = {}) {
  let start = isAhead(from) ? from : undefined;
  if (from === undefined && until === undefined) start = snapAfter(serverNow(), HOUR);
  const end = until ?? (start ?? serverNow()) + HOUR;
  open({ verb: "Book", path: "/page/bookings", key: crypto.randomUUID() }, "Book");
  fields.showNew({ start, end, worker, gpuIds, cpus });
}

// Open the form for a change of a booking, filled with what is proposed.
export function openChange(booking, { from, until, worker, gpuIds } = {}) {
  openForChange(booking.id);
  showChange(booking, { start: from, end: until, worker, gpuIds });
}

// The same for a booking that is known only by its id, such as "b3".
export async function proposeChange(id, { from, until, worker, gpuIds } = {}) {
  const asking = openForChange(id);
  controls.all.hidden = true;
  showWaiting(`Reading ${id}…`);
  try {
    const booking = await ask(`bookings/${id}`, { signal: AbortSignal.timeout(PATIENCE_MS) });
    if (!isShown(asking)) return;
    showWaiting("");
    controls.all.hidden = false;
    showChange(booking, { start: from, end: until, worker, gpuIds });
  } catch (error) {
    if (isShown(asking)) dialog.close();
    notify(explain(error));
  }
}

function open(newForm, title) {
  form = newForm;
  byId("booking-title").textContent = title;
  byId("booking-as-it-is").textContent = "";
  controls.send.textContent = form.verb;
  controls.all.hidden = false;
  showWaiting("");
  clearProblem();
  dialog.showModal();
  controls.send.focus();
  clearInterval(lengthTimer);
  lengthTimer = setInterval(fields.showLength, LENGTH_SHOWN_EVERY_MS);
}

function openForChange(id) {
  open({ verb: "Change", path: `/page/bookings/${id}` }, `Change ${id}`);
  return form;
}

function showChange(booking, proposal) {
  byId("booking-as-it-is").textContent = `${booking.user} has it ${termsText(booking)}.`;
  fields.showChange(booking, proposal);
}

function isShown(someForm) {
  return someForm === form && dialog.open;
}

// While the form waits for the server, it says so, and only its Close button works.
function showWaiting(text) {
  form.isWaiting = text !== "";
  if (form.isWaiting) controls.send.focus();
  byId("booking-waiting").textContent = text;
  controls.all.disabled = form.isWaiting;
  controls.send.ariaDisabled = String(form.isWaiting);
}

// `mayRestart` names the tasks that the user has agreed to restart.
async function send(mayRestart = []) {
  if (form.isWaiting) return;
  const asking = form;
  try {
    const terms = fields.readTerms();
    showWaiting("Waiting for the server…");
    clearProblem();
    onAnswer(asking, await postOnce(asking, terms, mayRestart));
  } catch (error) {
    onFailure(asking, error);
  }
}

async function postOnce(asking, terms, mayRestart) {
  const request = JSON.stringify([asking.path, terms]);
  const key = unansweredKeys.get(request) ?? asking.key ?? crypto.randomUUID();
  if (asking.key) asking.key = key;
  unansweredKeys.set(request, key);
  const body = { ...terms, key, may_restart: mayRestart };
  const answer = await post(asking.path, { body, signal: AbortSignal.timeout(PATIENCE_MS) });
  for (const [earlier, itsKey] of unansweredKeys) {
    if (itsKey === key) unansweredKeys.delete(earlier);
  }
  return answer;
}

function onAnswer(asking, { booking, refusal, is_repeat: isRepeat }) {
  if (booking) {
    if (isShown(asking)) dialog.close();
    notify(successText(asking.verb, booking, isRepeat));
    refresh();
  } else if (isShown(asking)) {
    showWaiting("");
    showRefusal(refusal, { verb: asking.verb, takeOffer, restart: send });
  } else {
    const outcome = asking.verb === "Book" ? "Nothing was booked." : "Nothing was changed.";
    notify(`${outcome} ${sentenceText(refusal.parts)}`);
  }
}

function onFailure(asking, error) {
  if (error instanceof FieldError) {
    showProblem(error.message, error.control);
    return;
  }
  const sentences = [explain(error)];
  if (error instanceof NoAnswer) sentences.push("Your request may have gone through.");
  if (!isShown(asking)) {
    notify(sentences.join(" "));
    return;
  }
  if (error instanceof NoAnswer) {
    sentences.push(`Press ${asking.verb} again: it is carried out only once.`);
  }
  showWaiting("");
  showProblem(sentences.join(" "));
}

function takeOffer(offer) {
  fields.showOffer(offer);
  send();
}

function successText(verb, booking, isRepeat) {
  const terms = termsText(booking);
  let outcome = `Booked ${booking.id} ${terms}.`;
  if (isRepeat) outcome = `Your earlier request had booked ${booking.id} ${terms}.`;
  if (verb === "Change") outcome = `${booking.id} is now ${terms}.`;
  const sentences = [outcome];
  if (booking.provisional) sentences.push("That place is provisional until it begins.");
  return [...sentences, ...warningsOf(booking)].join(" ");
}

ignoreRepeats(dialog);
dialog.querySelector("form").onsubmit = event => {
  event.preventDefault();
  send();
};
dialog.onclose = () => {
  if (!dialog.open) clearInterval(lengthTimer);
};
controls.all.addEventListener("input", clearProblem);
controls.close.onclick = () => dialog.close();
