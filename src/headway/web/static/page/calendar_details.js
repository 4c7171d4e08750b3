// The line below the calendar, which describes what is pointed at, chosen or dragged.

import { proposeChange } from "./booking_form.js";
import { gpusText } from "./booking_text.js";
import { byId, fill, h } from "./dom.js";
import { plural } from "./format.js";
import { describeTime } from "./local_time.js";
import { mayAccess } from "./server.js";
import { button } from "./widgets.js";

const VERBS = { ended: "ran", was_booked: "was booked" };

export function clearDetails() {
  show([], { pinned: false });
}

// What is under a mouse.
export function showPlace(place, bar) {
  const sentences = [];
  if (bar) sentences.push(describeBar(bar), describeUseDuring(bar, place.gpu));
  sentences.push(describeUseAt(place));
  show(sentences.filter(Boolean).join(" "), { pinned: false });
}

// The chosen bar, and any booking that it lies in, with what can be done with them.
export function showChosen(bars, gpu) {
  const lines = bars.map(bar => {
    const text = [describeBar(bar), describeUseDuring(bar, gpu)].filter(Boolean).join(" ");
    return h("div", {}, text, " ", actionFor(bar.item));
  });
  show(lines, { pinned: true });
}

export function showProposal({ from, until, lane, gpus, terms }, item) {
  const holds = [];
  if (terms.cpus) holds.push(plural(terms.cpus, "CPU"));
  if (gpus.length) holds.push(gpusText(gpus.map(gpu => gpu.id)));
  const where = holds.length ? `${holds.join(" and ")} on ${lane.name}` : lane.name;
  const verb = item ? `Change ${item.id} to` : "Book";
  const period = `from ${describeTime(from)} to ${describeTime(until)}`;
  show(`${verb} ${where}, ${period}.`, { pinned: true });
}

// Do what a click on a bar does.
export function openItem(item) {
  if (item.has_job) location.hash = `#/jobs/${item.id}`;
  else if (mayChange(item)) proposeChange(item.id);
}

export function canOpen(item) {
  return item.has_job || mayChange(item);
}

function mayChange(item) {
  return item.kind === "booked" && mayAccess(item.user);
}

// A pinned line stays on the screen, even if the foot of the calendar is not.
function show(content, { pinned }) {
  fill(byId("pointed"), content);
  byId("pointed").classList.toggle("pinned", pinned);
}

function actionFor(item) {
  if (item.has_job) return h("a", { href: `#/jobs/${item.id}` }, `Open job ${item.id}`);
  if (mayChange(item)) return button("Change…", () => proposeChange(item.id));
  return null;
}

function describeBar(bar) {
  const { item } = bar;
  const gpus = item.gpus.length ? ` (${gpusText(item.gpus)})` : "";
  if (item.kind === "withheld") return `In use by hand on ${item.worker}${gpus}: ${item.name}`;
  const holds = `${item.holds.join(", ")} on ${item.worker}${gpus}`;
  const verb = VERBS[item.kind] ?? item.kind;
  return `${titleOf(item)}: ${holds}, ${verb} ${describePeriod(bar)}${describeAttempts(item)}.`;
}

function titleOf(item) {
  if (!item.id) return `Short jobs of ${item.user}`;
  const noun = item.kind === "booked" || item.kind === "was_booked" ? "Booking" : "Job";
  const name = item.name ? ` (${item.name})` : "";
  return `${noun} ${item.id}${name} of ${item.user}`;
}

function describePeriod({ start, end }) {
  if (end === Infinity) return `from ${describeTime(start)}, with no time limit`;
  return `from ${describeTime(start)} to ${describeTime(end)}`;
}

function describeAttempts({ attempts = 0, failed, interrupted }) {
  if (attempts > 1) {
    const counts = [plural(attempts, "attempt")];
    if (failed) counts.push(`${failed.toLocaleString()} failed`);
    if (interrupted) counts.push(`${interrupted.toLocaleString()} interrupted`);
    return ` (${counts.join(", ")})`;
  }
  if (failed) return ", and failed";
  return interrupted ? ", and was interrupted" : "";
}

function describeUseAt({ gpu, time }) {
  if (!gpu?.use || time > gpu.use.start + gpu.use.percents.length * gpu.use.step) return "";
  const percent = gpu.use.percents[Math.floor((time - gpu.use.start) / gpu.use.step)];
  if (typeof percent !== "number") return "";
  return `Around ${describeTime(time)}, GPU ${gpu.id} was ${percent}% busy.`;
}

// The chart has a GPU's use only near the view, so this says which period it is about.
function describeUseDuring(bar, gpu) {
  if (!gpu?.use) return "";
  const { start, step, percents } = gpu.use;
  const points = percents
    .map((percent, place) => ({ percent, middle: start + (place + 0.5) * step }))
    .filter(({ percent, middle }) => percent !== null && bar.start <= middle && middle < bar.end);
  if (points.length === 0) return "";
  const mean = Math.round(points.reduce((sum, each) => sum + each.percent, 0) / points.length);
  const period = bar.start < start ? `Since ${describeTime(start)}` : "In that time";
  return `${period}, GPU ${gpu.id} was ${mean}% busy on average.`;
}
