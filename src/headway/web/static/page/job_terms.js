// What a job was asked to do, and what its tasks use.

import { elapsed } from "../timeline.js";
import { h } from "./dom.js";
import { percent, plural, size, when } from "./format.js";
import { badge, person } from "./widgets.js";

const JOBS_LINKED = 20;
const DEPENDENCIES = {
  after: "After",
  after_any: "After any end of",
  after_each: "After each task of",
  after_failure: "After the failure of",
  after_start: "After the start of",
};

// The children of a <dl>, with a pair for each term that is not empty.
export function definitions(terms) {
  return Object.entries(terms)
    .filter(([, value]) => value)
    .map(([name, value]) => [
      h("dt", { "data-key": name }, name),
      h("dd", { "data-key": name }, value),
    ]);
}

export function jobTerms(job) {
  const needsDiffer = Object.keys(job.varies).length > 0;
  return definitions({
    User: person(job.user),
    Command: h("code", {}, job.command),
    Folder: h("code", {}, job.cwd),
    Code: codeOf(job),
    [needsDiffer ? "Needs at most" : "Needs"]: needsOf(job),
    ...useTerms(job.use, job.tasks > 1),
    ...dependenciesOf(job),
    "Not before": when(job.not_before),
    Deadline: job.deadline && [when(job.deadline), " ", badge(job.promise)],
    Booking: job.booking,
    Submitted: timesOf(job),
    Checkpoints: job.checkpoint_dir && h("code", {}, job.checkpoint_dir),
    "Partial outputs": job.partial_outputs && h("code", {}, job.partial_outputs),
  });
}

// One CPU or GPU that is kept busy is 100%.
export function useTerms(use, isOfMany = false) {
  const moments = isOfMany
    ? { now: "a task now", mean: "a task on average", peak: "at most" }
    : { now: "now", mean: "on average", peak: "at its peak" };
  const line = (figure, write) =>
    Object.entries(moments)
      .filter(([moment]) => use[moment][figure] !== null)
      .map(([moment, words]) => `${write(use[moment][figure])} ${words}`)
      .join(", ");
  return {
    "CPU use": line("cpus", percent),
    "Memory use": line("memory", size),
    "GPU use": line("gpus", percent),
    "GPU memory": line("gpu_memory", size),
  };
}

function codeOf({ git, snapshot }) {
  const parts = [];
  if (git) parts.push(`Commit ${git.commit.slice(0, 12)}${git.changed ? ", with changes" : ""}.`);
  if (snapshot) parts.push(`A snapshot of ${plural(snapshot.files, "file")}.`);
  return parts.join(" ");
}

function needsOf(job) {
  const needs = [plural(job.cpus, "CPU")];
  if (job.memory) needs.push(size(job.memory));
  if (job.gpus || job.gpu_memory) needs.push(gpusOf(job));
  for (const [name, amount] of Object.entries(job.resources)) needs.push(`${amount} ${name}`);
  if (job.nodes > 1) needs.push(`on each of ${job.nodes} workers`);
  if (job.time) needs.push(`for up to ${elapsed(job.time)}`);
  return needs.join(", ");
}

function gpusOf({ gpus, gpu_memory: memory, gpu_model: models }) {
  const amount = gpus >= 1 ? plural(gpus, "GPU") : `${gpus || size(memory)} of a GPU`;
  const kind = [];
  if (models.length) kind.push(models.join(" or "));
  if (gpus && memory) kind.push(`at least ${size(memory)}`);
  return kind.length ? `${amount} (${kind.join(", ")})` : amount;
}

function dependenciesOf(job) {
  const terms = {};
  for (const [field, name] of Object.entries(DEPENDENCIES)) {
    terms[name] = links(job[field], id => h("a", { href: `#/jobs/${id}` }, `job ${id}`));
  }
  terms["Waits for tasks"] = links(job.after_tasks, ({ job: id, index }) =>
    h("a", { href: `#/jobs/${id}?task=${index}` }, `${id}.${index}`),
  );
  return terms;
}

function links(items, linkTo) {
  if (!items.length) return null;
  const shown = items.slice(0, JOBS_LINKED).flatMap(item => [", ", linkTo(item)]);
  const more = items.length - JOBS_LINKED;
  return [shown.slice(1), more > 0 && ` and ${more.toLocaleString()} more`];
}

function timesOf({ submitted, started, ended }) {
  const parts = [when(submitted)];
  if (started) parts.push(`started ${when(started)}`);
  if (ended) parts.push(`ended ${when(ended)}`);
  return parts.join(", ");
}
