// One job with its tasks. It asks for no more than it shows.

import { elapsed } from "../timeline.js";
import { byId, fill, h } from "./dom.js";
import { localised, plural, size, when } from "./format.js";
import { progress, standing } from "./job_state.js";
import { log } from "./log.js";
import { change } from "./notices.js";
import { refresh } from "./refresh.js";
import { ask, mayAccess, me } from "./server.js";
import { badge, button, person, table } from "./widgets.js";

const TASKS_SHOWN = 50;
const FIRST_STATES = ["failed", "running", "paused"];

// The first index of each page up to the one that is shown.
let taskPages = [0];

function openJob() {
  taskPages = [0];
  byId("task-state").value = "";
  byId("job-body").hidden = true;
}
byId("task-state").onchange = () => {
  taskPages = [0];
  refresh();
};

// Without a choice of state, those that need attention go first, and there is one page.
async function tasksOf(job, signal) {
  const page = (state, first) =>
    ask(`jobs/${job.id}/tasks`, { state, first, limit: TASKS_SHOWN + 1, signal });
  const chosen = byId("task-state").value;
  if (chosen) return page(chosen === "all" ? null : chosen, taskPages.at(-1));
  const pages = await Promise.all(
    [...FIRST_STATES.filter(state => job.counts[state]), null].map(state => page(state, 0)),
  );
  return [...new Map(pages.flat().map(task => [task.index, task])).values()];
}

function outcome(task) {
  if (task.message) return task.message;
  return task.signal
    ? `Signal ${task.signal}`
    : task.exit_code
      ? `Exit code ${task.exit_code}`
      : "";
}

// What a task keeps busy now or, once it has ended, on average.
function busy(task, kind) {
  const amount = task.use[task.ended ? "mean" : "now"][kind];
  return amount !== null && `${Math.round(amount * 100)}%`;
}

const PAIRS_SHOWN = 6;
const LONGEST_TEXT = 40;

// A task's values or its result. What is left out or cut short shows under the pointer.
function namedValues(object) {
  const rounded = value =>
    typeof value === "number" && !Number.isInteger(value) ? Number(value.toPrecision(6)) : value;
  const text = value =>
    typeof value === "string" ? value : JSON.stringify(value, (_, each) => rounded(each));
  const short = whole =>
    whole.length > LONGEST_TEXT ? `${whole.slice(0, 12)}…${whole.slice(13 - LONGEST_TEXT)}` : whole;
  const all = Object.entries(object ?? {}).map(([name, value]) => [name, text(value)]);
  const shown = all
    .slice(0, PAIRS_SHOWN)
    .map(([name, value]) => [
      h("span", { class: "tight" }, h("span", { class: "quiet" }, `${short(name)}=`), short(value)),
      " ",
    ]);
  return h(
    "span",
    { title: all.map(pair => pair.join("=")).join("\n") },
    shown.flat(),
    all.length > PAIRS_SHOWN && "…",
  );
}

function taskColumns(job, tasks) {
  const ifAny = (title, field) =>
    tasks.some(task => Object.keys(task[field] ?? {}).length)
      ? [[title, task => namedValues(task[field])]]
      : [];
  const lasted = task =>
    task.started &&
    elapsed(
      Math.max(
        (task.ended ? Date.parse(task.ended) : me.now * 1000) - Date.parse(task.started),
        0,
      ) / 1000,
    );
  const show = task =>
    button(`${job.id}.${task.index}`, () => log.open(job, task, true), {
      class: "plain",
      "aria-label": `Logs of task ${task.index}`,
    });
  return [
    ["Task", task => (mayAccess(job.user) ? show(task) : `${job.id}.${task.index}`)],
    ["State", task => badge(task.state)],
    ...ifAny("Values", "values"),
    ...ifAny("Result", "result"),
    ["Outcome", outcome],
    ["Worker", task => task.worker, "wide"],
    ["Attempts", task => task.attempts, "wide"],
    ["Ran for", lasted, "wide"],
    ["Peak memory", task => task.peak_memory && size(task.peak_memory), "wide"],
    ["CPU use", task => busy(task, "cpus"), "wide"],
    ["GPU use", task => busy(task, "gpus"), "wide"],
  ];
}

function jobActions(job) {
  const act = (verb, done, body) => () =>
    change(`jobs/${job.id}/${verb}`, `${done} job ${job.id}.`, { body });
  const cancel = () =>
    confirm(`Cancel job ${job.id}? Its running tasks are ended.`) && act("cancel", "Cancelled")();
  return (
    mayAccess(job.user) && [
      job.counts.failed > 0 && button("Retry failed tasks", act("retry", "Retrying", {})),
      job.counts.cancelled > 0 &&
        button("Retry cancelled tasks", act("retry", "Retrying", { cancelled: true })),
      !job.ended && button("Cancel", cancel),
    ]
  );
}

function gpusOf(job) {
  const memory = job.gpu_memory && size(job.gpu_memory);
  const amount = job.gpus >= 1 ? plural(job.gpus, "GPU") : `${job.gpus || memory} of a GPU`;
  const kind = [job.gpu_model.join(" or "), job.gpus && memory && `at least ${memory}`]
    .filter(Boolean)
    .join(", ");
  return (job.gpus || memory) && (kind ? `${amount} (${kind})` : amount);
}

function terms(job) {
  const needs = [
    plural(job.cpus, "CPU"),
    job.memory && size(job.memory),
    gpusOf(job),
    job.time && elapsed(job.time),
  ];
  const pairs = {
    User: person(job.user),
    Command: h("code", {}, job.command),
    Folder: h("code", {}, job.cwd),
    [Object.keys(job.varies).length ? "Needs at most" : "Needs"]:
      needs.filter(Boolean).join(", ") + (job.nodes > 1 ? `, on each of ${job.nodes} workers` : ""),
    Deadline: job.deadline && [when(job.deadline), " ", badge(job.promise)],
    Booking: job.booking,
    Submitted: when(job.submitted),
    Ended: when(job.ended),
  };
  return Object.entries(pairs).map(
    ([name, value]) => value && [h("dt", {}, name), h("dd", {}, value)],
  );
}

async function loadJob(signal, { id }) {
  const job = await ask(`jobs/${id}`, { signal });
  const tasks = await tasksOf(job, signal);
  const [shown, next] = [tasks.slice(0, TASKS_SHOWN), tasks[TASKS_SHOWN]];
  fill(
    byId("job-head"),
    h("h1", {}, `Job ${job.id}: ${job.name}`),
    standing(job),
    h("span", {}, progress(job)),
    h("span", { class: "gap" }),
    jobActions(job),
  );
  fill(byId("job-reason"), !job.ended && localised(job.reason_parts));
  fill(byId("job-terms"), terms(job));
  fill(byId("tasks"), table(taskColumns(job, shown), shown, "There are no such tasks."));
  const turn = pages => () => {
    taskPages = pages;
    refresh();
  };
  fill(
    byId("task-pages"),
    byId("task-state").value
      ? [
          taskPages.length > 1 && button("Previous", turn(taskPages.slice(0, -1))),
          next && button("Next", turn([...taskPages, next.index])),
        ]
      : next && h("span", { class: "quiet" }, "Choose a state to page through the rest."),
  );
  fill(
    byId("story"),
    job.story
      .slice(-20)
      .map(line => h("li", {}, h("span", { class: "quiet" }, when(line.at)), " ", line.text)),
  );
  byId("job-body").hidden = false;
  if (mayAccess(job.user) && shown.length) log.suggest(job, shown);
}

export const jobView = { enter: openJob, load: loadJob, leave: () => log.close() };
