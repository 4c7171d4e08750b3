// The fields of the booking form: filling them, keeping them in step, and reading their terms.

import { gpusOf, isAhead, serverNow, workerNames } from "./booking_context.js";
import { lengthText, secondsOf } from "./booking_text.js";
import { byId, h } from "./dom.js";
import { DAY, offsetName, zoneName } from "./local_time.js";
import { FieldError, TimeField } from "./time_field.js";

const TEN_YEARS_SECONDS = 3650 * DAY;
const GIB = 2 ** 30;
const LEAST_GPU_SHARE = 0.001;
const MOST_AMOUNT = 1_000_000;

export const controls = byId("booking").querySelector("form").elements;
const from = new TimeField("From", controls.from, controls.fromChoice);
const until = new TimeField("Until", controls.until, controls.untilChoice);

// The booking that is being changed, or null for a new one.
let booking = null;
// Until follows From at this distance. It is null once the user has edited Until.
let keptLength = null;

// Fill the fields for a new booking. Without a `start`, it is from now.
export function showNew({ start, end, worker = "", gpuIds = [], cpus = "" }) {
  booking = null;
  showTimes(start, end);
  showPlace(worker, gpuIds);
  controls.gpus.value = gpuIds.length;
  controls.cpus.value = cpus;
  controls.memory.value = "";
  controls.label.value = "";
  showWhatApplies();
}

// Fill the fields for a change. What is not proposed is shown as it is.
export function showChange(given, { start, end = secondsOf(given.end), worker, gpuIds }) {
  booking = given;
  if (hasBegun() || start === undefined) showTimes(secondsOf(booking.start), end);
  else showTimes(isAhead(start) ? start : undefined, end);
  const present = presentPlace();
  if (mayMove() && (worker || gpuIds)) showPlace(worker ?? present.worker, gpuIds ?? []);
  else showPlace(present.worker, present.gpuIds);
  showWhatApplies();
}

// Put in the terms that a refusal has offered.
export function showOffer({ start, end, worker, gpu_ids: gpuIds = [] }) {
  if (start) controls.now.checked = start === "now";
  if (start && start !== "now") from.set(secondsOf(start));
  if (end) until.set(secondsOf(end));
  if (worker) showPlace(worker, gpuIds);
  showWhatApplies();
}

// Show how long the booking is, which for one from now changes as time passes.
export function showLength() {
  if (controls.now.checked) from.set(serverNow());
  const length = until.time - from.time;
  const words = [`Times are in ${zoneName()} (${offsetName(from.time ?? serverNow())}).`];
  if (length > 0) words.unshift(`${lengthText(length)}.`);
  byId("booking-length").textContent = words.join(" ");
}

// The terms as the server takes them. A value that will not do throws a FieldError.
export function readTerms() {
  const times = readTimes();
  if (booking) return { ...times, ...readNewPlace() };
  return {
    ...times,
    worker: controls.worker.value || undefined,
    gpu_ids: tickedGpus(),
    gpus: readGpus(),
    cpus: readCpus(),
    memory: readMemory(),
    name: controls.label.value.trim() || undefined,
  };
}

// The control to correct, for the `field` of a refusal.
export function controlOf(field) {
  if (field === "gpus" && booking) return byId("booking-gpu-boxes").querySelector("input");
  return controls[field];
}

function hasBegun() {
  return booking !== null && booking.state !== "planned";
}

function mayMove() {
  return booking === null || (!hasBegun() && booking.workers.length === 1);
}

// Where the booking is. GPUs that are provisional are not ticked.
function presentPlace() {
  const [{ name, gpus }] = booking.workers;
  return { worker: name, gpuIds: booking.provisional ? [] : gpus };
}

function showTimes(start, end) {
  controls.now.checked = start === undefined;
  from.set(start ?? serverNow());
  until.set(end);
  keptLength = end - from.time;
}

function showPlace(worker, gpuIds) {
  const names = new Set([...(booking ? [] : [""]), ...workerNames(), worker]);
  const options = [...names].map(name => h("option", { value: name }, name || "Any"));
  controls.worker.replaceChildren(...options);
  controls.worker.value = worker;
  showGpuBoxes(gpuIds);
}

function showGpuBoxes(ticked) {
  const ids = new Set([...gpusOf(controls.worker.value), ...ticked]);
  const boxes = [...ids].map(id => {
    const box = h("input", { type: "checkbox", value: id, checked: ticked.includes(id) });
    return h("label", {}, box, ` GPU ${id}`);
  });
  byId("booking-gpu-boxes").replaceChildren(...boxes);
}

function showWhatApplies() {
  const wantsGpus = booking === null || booking.workers[0].gpus.length > 0;
  from.disabled = hasBegun() || controls.now.checked;
  byId("booking-now").hidden = hasBegun();
  byId("booking-place").hidden = !mayMove();
  byId("booking-gpu-ids").hidden = !wantsGpus || !byId("booking-gpu-boxes").hasChildNodes();
  byId("booking-needs").hidden = booking !== null;
  byId("booking-gpu-hint").textContent = tickedGpus().length
    ? "The booking stays on these very GPUs."
    : "With none ticked, Headway picks the GPUs, and may change them until the booking begins.";
  showLength();
}

function tickedGpus() {
  return [...byId("booking-gpu-boxes").querySelectorAll(":checked")].map(box => box.value);
}

function readTimes() {
  const now = serverNow();
  const start = controls.now.checked ? undefined : from.read();
  const end = until.read();
  if (start < now - TEN_YEARS_SECONDS) {
    throw new FieldError(from.input, "From is more than ten years ago. Check its year.");
  }
  if (end <= now) throw new FieldError(until.input, "Until has passed. Choose a later time.");
  if (end <= start) throw new FieldError(until.input, "Until must be later than From.");
  if (end > now + TEN_YEARS_SECONDS) {
    throw new FieldError(until.input, "Until is more than ten years away. Choose an earlier time.");
  }
  return {
    start: start === undefined ? undefined : new Date(start * 1000),
    end: new Date(end * 1000),
  };
}

// A change names a place only if that is new, since naming one ties the booking to it.
function readNewPlace() {
  const present = presentPlace();
  const worker = controls.worker.value;
  const gpuIds = tickedGpus();
  const hasSameGpus = String(gpuIds.toSorted()) === String(present.gpuIds.toSorted());
  return worker === present.worker && hasSameGpus ? {} : { worker, gpu_ids: gpuIds };
}

function readGpus() {
  const isValid = count => Number.isInteger(count) || (LEAST_GPU_SHARE <= count && count < 1);
  const rule = "GPUs must be a whole number, or a part of one GPU such as 0.5.";
  const count = readAmount(controls.gpus, isValid, rule);
  const ticked = tickedGpus().length;
  if (ticked && count !== undefined && Math.ceil(count) !== ticked) {
    const cause = `GPUs is ${count}, and ${ticked} ${ticked > 1 ? "are" : "is"} ticked.`;
    throw new FieldError(controls.gpus, `${cause} Make them agree, or tick none.`);
  }
  return count;
}

function readCpus() {
  const isValid = count => Number.isInteger(count) && count > 0;
  return readAmount(controls.cpus, isValid, "CPUs must be a whole number from 1, or empty.");
}

function readMemory() {
  const rule = "Memory must be a number of gigabytes, or empty.";
  const gibibytes = readAmount(controls.memory, Number.isFinite, rule);
  return gibibytes ? Math.ceil(gibibytes * GIB) : undefined;
}

function readAmount(input, isValid, rule) {
  if (input.value === "" && !input.validity.badInput) return undefined;
  const amount = input.valueAsNumber;
  if (amount < 0 || !isValid(amount)) throw new FieldError(input, rule);
  if (amount > MOST_AMOUNT) throw new FieldError(input, "No worker has that much. Ask for less.");
  return amount;
}

function onEdit({ target }) {
  if (target === controls.from || target === controls.fromChoice) {
    if (keptLength !== null && from.time > 0) until.set(from.time + keptLength);
  } else if (target === controls.until || target === controls.untilChoice) {
    keptLength = null;
  } else if (target === controls.worker) {
    showGpuBoxes([]);
  } else if (byId("booking-gpu-boxes").contains(target)) {
    const ticked = tickedGpus().length;
    // A part of a GPU, such as 0.5, agrees with one tick.
    if (ticked && ticked !== Math.ceil(controls.gpus.valueAsNumber)) controls.gpus.value = ticked;
  }
  showWhatApplies();
}

controls.all.addEventListener("input", onEdit);
