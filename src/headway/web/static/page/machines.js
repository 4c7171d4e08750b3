// Workers, sites and pilots, with their use and their problems.

import { byId, fill, h } from "./dom.js";
import { size, when } from "./format.js";
import { ask } from "./server.js";
import { badge, meter, table } from "./widgets.js";

const use = (free, whole, write = amount => amount.toLocaleString()) =>
  whole > 0 && [
    meter(whole, ["busy", whole - free]),
    h("span", { class: "tight" }, `${write(whole - free)}/${write(whole)}`),
  ];

function workerNotes(worker) {
  const held = worker.gpus
    .filter(gpu => gpu.state === "withheld")
    .map(gpu => h("div", { class: "wary" }, `GPU ${gpu.id} is in use by ${gpu.holder}`));
  const notes = [
    worker.lost_since && `since ${when(worker.lost_since)}`,
    worker.set_aside_until && `set aside until ${when(worker.set_aside_until)}`,
    worker.until && `leaves at ${when(worker.until)}`,
    ...worker.labels,
    worker.bytes_fetched && `fetched ${size(worker.bytes_fetched)}`,
  ];
  return [held, h("span", { class: "quiet" }, notes.filter(Boolean).join(", "))];
}

const WORKER_COLUMNS = [
  ["Worker", worker => worker.name],
  ["State", worker => badge(worker.state)],
  ["Tasks", worker => worker.running, "wide"],
  ["CPUs", worker => use(worker.free.cpus, worker.cpus)],
  ["Memory", worker => use(worker.free.memory, worker.memory, size), "wide"],
  ["GPUs", worker => use(worker.free.gpus, worker.gpus.length)],
  ["Notes", workerNotes],
];

function siteTroubles(site) {
  const retry = site.retry_at ? ` The next try is at ${when(site.retry_at)}.` : "";
  const problemOf = ({ problem, expires }) =>
    problem && expires ? `${problem} Its expiry is ${when(expires)}.` : problem;
  const texts = new Set([
    site.reason && site.state !== "no_credential" && site.reason + retry,
    ...site.credentials.map(problemOf),
  ]);
  return [...texts].map(text => text && h("div", {}, text));
}

const holder = (name, user) => name && (user ? `${name} (${user})` : name);
const SITE_COLUMNS = [
  ["Site", site => [site.name, " ", h("span", { class: "quiet" }, site.kind)]],
  ["State", site => badge(site.state)],
  [
    "Pilots",
    site =>
      use(site.max_pilots - Object.values(site.pilots).reduce((a, b) => a + b, 0), site.max_pilots),
  ],
  [
    "Credentials",
    site => site.credentials.map(each => holder(each.name, each.user)).join(", "),
    "wide",
  ],
  ["Problems", siteTroubles, "prose"],
];
const PILOT_COLUMNS = [
  ["Pilot", pilot => `${pilot.site}-${pilot.id}`, "tight"],
  ["State", pilot => badge(pilot.state)],
  ["Credential", pilot => holder(pilot.credential, pilot.user), "wide"],
  ["Batch id", pilot => pilot.batch_id, "wide"],
  ["Submitted", pilot => when(pilot.submitted), "wide tight"],
  ["Reason", pilot => pilot.reason, "prose"],
];

async function loadMachines(signal) {
  const [{ workers }, sites, pilots] = await Promise.all([
    ask("workers", { signal }),
    ask("sites", { signal }),
    ask("pilots", { finished: 10, signal }),
  ]);
  const troubled = worker =>
    worker.state !== "ready" || worker.gpus.some(gpu => gpu.state === "withheld");
  workers.sort(
    (a, b) =>
      troubled(b) - troubled(a) || a.name.localeCompare(b.name, undefined, { numeric: true }),
  );
  fill(byId("workers"), table(WORKER_COLUMNS, workers, "There is no worker."));
  fill(
    byId("sites"),
    table(
      SITE_COLUMNS,
      sites,
      "There are no sites. `headway site apply` adds Slurm, HTCondor or SSH hosts.",
    ),
  );
  byId("borrowed").hidden = !(sites.length || pilots.length);
  fill(byId("pilots"), table(PILOT_COLUMNS, pilots.reverse(), "There are no pilots."));
}

export const machinesView = { load: loadMachines };
