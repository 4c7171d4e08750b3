// The page of one job, put together from its parts. All that is chosen on it is in its address.

import { byId, fill, h } from "./dom.js";
import { closeQuestion, jobActions } from "./job_actions.js";
import { choicesOf } from "./job_address.js";
import { showChoice, stopTyping } from "./job_choice.js";
import { clearPlot, loadPlot } from "./job_plot.js";
import { progress, reasonOf, standing, titleOf } from "./job_state.js";
import { drawStory, foldStory } from "./job_story.js";
import { clearTable, drawTable, fetchTable, markOutdated } from "./job_table.js";
import { drawTask, enterTask, fetchTask } from "./job_task.js";
import { jobTerms } from "./job_terms.js";
import { clearWarnings, loadWarnings } from "./job_warnings.js";
import { log } from "./log.js";
import { refresh } from "./refresh.js";
import { ask, mayAccess } from "./server.js";

// The job that the page holds, and the choices for which its table was last asked.
let shownId = null;
let tableChoices = "";

function enter({ id, query }) {
  const choices = choicesOf(query);
  showChoice(choices);
  enterTask(id, choices.task);
  if (id === shownId) return;
  shownId = id;
  byId("job-body").hidden = true;
  byId("task").hidden = true;
  clearTable();
  clearPlot();
  clearWarnings();
  foldStory();
}

function leave() {
  stopTyping();
  closeQuestion();
  log.close();
}

async function load(signal, { id, query }) {
  const choices = choicesOf(query);
  noteTableChoices(choices);
  const job = await ask(`jobs/${id}`, { signal });
  drawJob(job, await reasonOf(job, signal));

  const [answer, task] = await Promise.all([
    fetchTable(id, choices, signal),
    fetchTask(id, choices.task, signal),
  ]);
  drawTable(job, answer, choices);
  let isUnfinished = answer.progress !== null;
  if (answer.table) isUnfinished = await loadPlot(job, answer, choices, signal);
  await loadWarnings(job, signal);
  // This comes last, since it may scroll to below the rest.
  drawTask(job, choices.task, task, answer.table?.rows ?? []);
  // The server goes through a large job only while it is asked to.
  if (isUnfinished) setTimeout(refresh);
}

function noteTableChoices({ state, filter, sort, page }) {
  const choices = JSON.stringify({ state, filter, sort, page });
  if (choices !== tableChoices) markOutdated(true);
  tableChoices = choices;
}

function drawJob(job, reason) {
  fill(
    byId("job-head"),
    h("h1", {}, `Job ${job.id}: ${titleOf(job)}`),
    standing(job),
    h("span", {}, progress(job)),
    h("span", { class: "gap" }),
    jobActions(job),
  );
  fill(byId("job-reason"), reason);
  fill(byId("job-terms"), jobTerms(job));
  byId("job-withheld").hidden = mayAccess(job.user);
  byId("task-choice").hidden = job.tasks === 1;
  drawStory(job.story);
  byId("job-body").hidden = false;
}

export const jobView = { enter, load, leave };
