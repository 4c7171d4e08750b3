// Retrying and cancelling a job or one of its tasks. Each asks first, and the default is no.

import { byId, fill, h } from "./dom.js";
import { plural } from "./format.js";
import { change } from "./notices.js";
import { mayAccess } from "./server.js";
import { ignoreRepeats } from "./stray_input.js";
import { button } from "./widgets.js";

const dialog = byId("job-question");
ignoreRepeats(dialog);

export function jobActions(job) {
  if (!mayAccess(job.user)) return null;
  const { failed, cancelled } = job.counts;
  return [
    failed > 0 && button("Retry failed tasks", () => askToRetry(job, false)),
    cancelled > 0 && button("Retry cancelled tasks", () => askToRetry(job, true)),
    !job.ended && button("Cancel job", () => askToCancel(job)),
  ];
}

export function taskActions(job, { index, state }) {
  if (!mayAccess(job.user)) return null;
  const name = `task ${job.id}.${index}`;
  if (state === "failed" || state === "cancelled") {
    const question = {
      title: `Retry ${name}?`,
      effect: "It runs again, and so does any work that was skipped because of it.",
      yes: "Retry",
      no: "Leave it",
      path: `jobs/${job.id}/retry`,
      options: { index, body: { cancelled: state === "cancelled" } },
      done: `Retrying ${name}.`,
    };
    return button("Retry task", () => askFirst(question));
  }
  if (state === "succeeded" || state === "skipped") return null;
  const question = {
    title: `Cancel ${name}?`,
    effect: "If it has started, it is ended, and what it has not saved is lost.",
    yes: "Cancel the task",
    no: "Keep it",
    path: `jobs/${job.id}/cancel`,
    options: { index },
    done: `Cancelled ${name}.`,
  };
  return button("Cancel task", () => askFirst(question));
}

export function closeQuestion() {
  dialog.close();
}

// Retrying what was cancelled also retries what has failed.
function askToRetry(job, withCancelled) {
  const { failed, cancelled } = job.counts;
  const which = [];
  if (withCancelled) which.push(plural(cancelled, "cancelled task"));
  if (failed) which.push(plural(failed, "failed task"));
  askFirst({
    title: `Retry job ${job.id}?`,
    effect:
      `This runs ${which.join(" and ")} again, whatever the table's filter is, ` +
      "and any work that was skipped or given up because of that.",
    yes: "Retry",
    no: "Leave it",
    path: `jobs/${job.id}/retry`,
    options: { body: { cancelled: withCancelled } },
    done: `Retrying job ${job.id}.`,
  });
}

function askToCancel(job) {
  const { running, paused, waiting } = job.counts;
  askFirst({
    title: `Cancel job ${job.id}?`,
    effect:
      `This cancels ${plural(running + paused + waiting, "unfinished task")}, whatever the ` +
      "table's filter is. Those that have started are ended, and lose what they have not saved. " +
      "Jobs that wait for it to succeed are skipped.",
    yes: "Cancel the job",
    no: "Keep it",
    path: `jobs/${job.id}/cancel`,
    done: `Cancelled job ${job.id}.`,
  });
}

function askFirst(question) {
  drawQuestion(question, [
    button(question.no, closeQuestion, { autofocus: true }),
    button(question.yes, () => send(question), { class: "bad" }),
  ]);
  dialog.showModal();
}

async function send(question) {
  const waiting = h("span", { class: "quiet" }, "Waiting for the server…");
  drawQuestion(question, [waiting, button("Close", closeQuestion)]);
  await change(question.path, question.done, question.options);
  // The user may have closed this question meanwhile, and opened another.
  if (waiting.isConnected) closeQuestion();
}

function drawQuestion({ title, effect }, foot) {
  dialog.replaceChildren();
  fill(
    dialog,
    h("h2", { id: "job-question-title" }, title),
    h("p", {}, effect),
    h("div", { class: "bar" }, foot),
  );
}
