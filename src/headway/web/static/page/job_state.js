// A job's title, state, progress and outlook, in the list and on its own page.

import { h } from "./dom.js";
import { localised, plural, when } from "./format.js";
import { ask, me } from "./server.js";
import { badge, meter } from "./widgets.js";

const LONGEST_TITLE = 80;

// A job that was given no name has that of its program, such as "sh", which says little.
export function isUnnamed({ name, command }) {
  const [program] = command.trim().split(/\s/);
  return program.split("/").at(-1) === name;
}

// A job's name or, if it has none, the start of its command.
export function titleOf(job) {
  if (!isUnnamed(job)) return job.name;
  const characters = [...job.command];
  if (characters.length <= LONGEST_TITLE) return job.command;
  return `${characters.slice(0, LONGEST_TITLE - 1).join("")}…`;
}

export function progress({ tasks, counts }) {
  const bar = meter(
    tasks,
    { tone: "good", amount: counts.succeeded },
    { tone: "bad", amount: counts.failed },
    { tone: "quiet", amount: counts.cancelled + counts.skipped },
    { tone: "under-way", amount: counts.running },
    { tone: "wary", amount: counts.paused },
  );
  const done = `${counts.succeeded.toLocaleString()}/${tasks.toLocaleString()}`;
  const parts = [h("span", { class: "tight" }, bar, done)];
  if (counts.failed) {
    parts.push(" ", h("span", { class: "tight bad" }, `${counts.failed.toLocaleString()} failed`));
  }
  return parts;
}

// A job's state, and that of its deadline if that is in trouble.
export function standing(job) {
  if (job.promise === "at_risk" || job.promise === "missed") {
    return [badge(job.state), " ", badge(job.promise)];
  }
  return [badge(job.state)];
}

// For a row of the list: when the job is expected to start, and why it waits.
export function outlookOf(job) {
  const { outlook } = job;
  if (!outlook) return null;
  const reason = [localised(outlook.reason_parts)];
  if (outlook.jobs_ahead) reason.push(` Behind ${plural(outlook.jobs_ahead, "job")} in the queue.`);
  return [expectedStart(job, outlook), h("div", {}, reason)];
}

// The same for a job's own page, which has the whole reason.
export async function reasonOf(job, signal) {
  if (job.ended) return null;
  const reason = h("div", {}, localised(job.reason_parts));
  if (!job.counts.waiting && !job.counts.paused) return reason;
  const outlook = await ask(`/page/outlook/${job.id}`, { signal });
  return [outlook && expectedStart(job, outlook), reason];
}

function expectedStart(job, outlook) {
  const { expected_start: start, why_unknown: whyUnknown } = outlook;
  const answer = `${startLabel(job, outlook)}: ${start ? startTime(start) : "not known"}.`;
  return h("div", { class: "outlook" }, h("b", {}, answer), whyUnknown && ` ${whyUnknown}`);
}

function startLabel({ counts, started }, outlook) {
  if (outlook.at_earliest) return "Earliest start";
  if (started && counts.paused) return "Expected to go on";
  return counts.running ? "Next task expected" : "Expected start";
}

function startTime(start) {
  return Date.parse(start) <= me.now * 1000 ? "now" : when(start);
}
