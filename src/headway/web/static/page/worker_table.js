// The table of workers, with what is held, free and used on each, and their troubles.

import { h } from "./dom.js";
import { plural, size, when } from "./format.js";
import { badge, meter, table } from "./widgets.js";

const COLUMNS = [
  { title: "Worker", cell: worker => worker.name },
  { title: "State", cell: state },
  { title: "CPUs", cell: cpus, kind: "figure" },
  { title: "Memory", cell: memory, kind: "figure" },
  { title: "GPUs", cell: gpus, kind: "figure" },
  { title: "Notes", cell: notes, kind: "prose" },
];

export function workerTable(workers) {
  return table(COLUMNS, workers, "There is no worker.", worker => worker.name);
}

export function hasTrouble(worker) {
  return worker.state !== "ready" || troubles(worker).length > 0;
}

export function isInContact(worker) {
  return worker.state !== "away" && worker.state !== "lost";
}

function state(worker) {
  const tasks = worker.running > 0 && `, ${plural(worker.running, "task")}`;
  return [badge(worker.state), h("span", { class: "tight quiet" }, tasks)];
}

function count(amount) {
  return amount.toLocaleString(undefined, { maximumFractionDigits: 2 });
}

function cpus(worker) {
  const { free, use } = worker;
  return figure(worker, { name: "CPUs", whole: worker.cpus, free: free.cpus, used: use.cpus });
}

function memory(worker) {
  const amounts = { whole: worker.memory, free: worker.free.memory, used: worker.use.memory };
  return figure(worker, { name: "Memory", ...amounts }, size);
}

function gpus(worker) {
  return figure(worker, { name: "GPUs", whole: worker.gpus.length, free: worker.free.gpus });
}

// Of a worker that is out of contact, nothing is called free: no task could have it.
function figure(worker, { name, whole, free, used = null }, write = count) {
  if (!whole) return null;
  const label = h("span", { class: "label" }, name);
  if (!isInContact(worker)) return [label, h("div", { class: "quiet" }, `${write(whole)} in all`)];
  const held = whole - free;
  const details = [`${write(free)} free`];
  if (used !== null) details.push(`${write(used)} used`);
  return [
    label,
    h("div", { class: "tight" }, `${write(held)} of ${write(whole)} held`),
    meter(whole, { tone: "busy", amount: held }),
    h("small", { class: "quiet" }, details.join(", ")),
  ];
}

function troubles(worker) {
  const sentences = [];
  if (worker.state === "lost") {
    sentences.push(`Out of contact since ${when(worker.lost_since)}, and given up.`);
  }
  if (worker.state === "away") {
    sentences.push("Out of contact. Its tasks are given up unless it returns soon.");
  }
  if (worker.set_aside_until) {
    sentences.push(`Set aside for failing tasks, until ${when(worker.set_aside_until)}.`);
  }
  for (const gpu of worker.gpus) {
    if (gpu.state === "withheld") sentences.push(`GPU ${gpu.id} is in use by ${gpu.holder}.`);
  }
  return [...sentences, ...worker.gpu_errors];
}

function notes(worker) {
  const facts = [...worker.labels];
  if (worker.until) facts.push(`leaves at ${when(worker.until)}`);
  if (worker.bytes_fetched) facts.push(`fetched ${size(worker.bytes_fetched)}`);
  for (const [name, whole] of Object.entries(worker.resources)) {
    if (isInContact(worker)) facts.push(`${name}: ${worker.free[name]} of ${whole} free`);
  }
  const tone = isInContact(worker) ? "wary" : "bad";
  return [troubles(worker).map(text => h("div", { class: tone }, text)), facts.join(", ")];
}
