// The task that was picked in the table or the plot: all its values, its whole result, and its log.

import { byId, fill, h } from "./dom.js";
import { taskActions } from "./job_actions.js";
import { choiceLink, choose } from "./job_address.js";
import { definitions, useTerms } from "./job_terms.js";
import { log } from "./log.js";
import { ask, mayAccess, Refusal } from "./server.js";
import { badge, button } from "./widgets.js";

const panel = byId("task");

// Whether the panel is to be brought into view once it has been drawn.
let isAwaited = false;
// What had the focus when the task was picked.
let origin = null;
let shownName = null;

export function pickTask(index) {
  isAwaited = true;
  origin = document.activeElement;
  choose({ task: index });
}

// An address that names a task leads to it, unless that was picked before.
export function enterTask(id, index) {
  isAwaited = index !== null && shownName !== `${id}.${index}`;
  origin = null;
}

export function taskLink(job, index, isPicked) {
  const name = `${job.id}.${index}`;
  const attributes = { "aria-label": `Task ${name}`, "aria-current": isPicked };
  return choiceLink({ task: index }, () => pickTask(index), attributes, name);
}

// The answer is the task, or null if none is picked or the job has none with this index.
export async function fetchTask(id, index, signal) {
  if (index === null) return null;
  try {
    return await ask(`/page/jobs/${id}/tasks/${index}`, { signal });
  } catch (error) {
    if (error instanceof Refusal && error.status === 404) return null;
    throw error;
  }
}

// While no task is picked, the log is that of the first of the table's `rows`.
export function drawTask(job, index, task, rows) {
  shownName = `${job.id}.${index}`;
  panel.hidden = index === null;
  if (index !== null) {
    fill(byId("task-head"), headOf(job, index, task));
    fill(byId("task-terms"), task && definitions(termsOf(task)));
  }
  if (mayAccess(job.user)) showLog(job, index, task, rows);
  if (isAwaited && index !== null) {
    isAwaited = false;
    panel.focus({ preventScroll: true });
    panel.scrollIntoView();
  }
}

function showLog(job, index, task, rows) {
  if (index === null) {
    if (rows.length) log.suggest(job, rows);
  } else if (!task) {
    log.close();
  } else if (log.index !== index) {
    log.open(job, task);
  }
}

function headOf(job, index, task) {
  const close = () => {
    choose({ task: null });
    if (origin?.isConnected) origin.focus();
    else byId("task-filter").focus();
  };
  return [
    h("h2", {}, `Task ${job.id}.${index}`),
    task ? badge(task.state) : h("span", { class: "bad" }, "This job has no such task."),
    h("span", { class: "gap" }),
    task && taskActions(job, task),
    button("Close", close, { "aria-label": "Close this task" }),
  ];
}

function termsOf(task) {
  return {
    Values: pairs(task.values),
    Result: pairs(task.result ?? {}),
    Outcome: task.outcome,
    Command: h("code", {}, task.command),
    Worker: task.gpus.length ? `${task.worker}, GPU ${task.gpus.join(", ")}` : task.worker,
    Attempts: task.attempts > 1 && task.attempts,
    ...useTerms(task.use),
    "Partial outputs": task.partial_outputs && h("code", {}, task.partial_outputs),
  };
}

function pairs(object) {
  const lines = Object.entries(object).map(([name, value]) => {
    const text = typeof value === "string" ? value : JSON.stringify(value);
    return h("div", {}, h("span", { class: "quiet" }, `${name} = `), text);
  });
  return lines.length > 0 && h("div", { class: "pairs" }, lines);
}
