// The table of GPUs, with the jobs and bookings that hold each, and how much it is used.

import { h } from "./dom.js";
import { percent, size } from "./format.js";
import { meter, person, table } from "./widgets.js";
import { isInContact } from "./worker_table.js";

const COLUMNS = [
  { title: "GPU", cell: identity },
  { title: "Held by", cell: holdings },
  { title: "Processor", cell: processor, kind: "figure" },
  { title: "Memory", cell: memory, kind: "figure" },
  { title: "Notes", cell: ({ gpu }) => unwatched(gpu), kind: "prose" },
];

export function gpuTable(machines) {
  const rows = machines.flatMap(({ worker, holders }) =>
    worker.gpus.map(gpu => ({ worker, gpu, holders: holders[gpu.id] ?? [] })),
  );
  return table(COLUMNS, rows, "", ({ worker, gpu }) => `${worker.name} ${gpu.id}`);
}

function identity({ worker, gpu }) {
  return [`${worker.name} GPU ${gpu.id}`, h("small", { class: "quiet" }, gpu.model)];
}

function holdings(row) {
  return [row.holders.map(holding), h("div", {}, remainder(row))];
}

function holding({ kind, id, name, user, share, booking }) {
  const what = kind === "booking" ? [`Booking b${id}`, name && ` ${name}`] : jobLink(id, name);
  const details = [];
  if (kind === "reservation") details.push("kept for its start");
  if (booking) details.push(`in b${booking}`);
  if (share < 1) details.push(`holds ${percent(share)}`);
  return h(
    "div",
    {},
    what,
    " ",
    person(user),
    " ",
    h("span", { class: "quiet" }, details.join(", ")),
  );
}

function jobLink(id, name) {
  return h("a", { href: `#/jobs/${id}` }, `Job ${id}`, name && ` ${name}`);
}

// What became of the part that no job or booking holds.
function remainder({ worker, gpu }) {
  if (!isInContact(worker)) return h("span", { class: "bad" }, "Its worker is out of contact");
  if (gpu.state === "withheld") {
    return h("span", { class: "wary" }, `In use outside Headway, by ${gpu.holder}`);
  }
  if (!gpu.free) return null;
  const free = gpu.free < 1 ? `${percent(gpu.free)} free` : "Free";
  if (worker.state !== "ready") return `${free}, but its worker takes no new work`;
  return h("span", { class: "good" }, free);
}

function processor({ worker, gpu }) {
  const label = h("span", { class: "label" }, "Processor");
  if (gpu.busy === null || !isInContact(worker)) return [label, notMeasured()];
  const text = h("div", { class: "tight" }, `${percent(gpu.busy)} used`);
  return [label, text, meter(1, { tone: "busy", amount: gpu.busy })];
}

function memory({ worker, gpu }) {
  const label = h("span", { class: "label" }, "Memory");
  if (gpu.memory_used === null || !isInContact(worker)) {
    return [label, notMeasured(), gpu.memory && h("small", {}, `${size(gpu.memory)} in all`)];
  }
  if (!gpu.memory) return [label, h("div", {}, `${size(gpu.memory_used)} used`)];
  const text = h("div", { class: "tight" }, `${size(gpu.memory_used)} of ${size(gpu.memory)} used`);
  return [label, text, meter(gpu.memory, { tone: "busy", amount: gpu.memory_used })];
}

function notMeasured() {
  return h("div", { class: "quiet" }, "not measured");
}

function unwatched(gpu) {
  return gpu.unwatched && `Use outside Headway would go unnoticed: ${gpu.unwatched}`;
}
