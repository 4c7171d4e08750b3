// Reasons to doubt a job's results: scripts that changed under it, and results that were ignored.

import { byId, fill, h } from "./dom.js";
import { plural } from "./format.js";
import { taskLink } from "./job_task.js";
import { ask } from "./server.js";

// Finding them may take a look at every task, so a large job is asked seldom.
const PAUSE_MS_PER_TASK = 1;
const SCRIPTS_SHOWN = 5;

// What had ended of the job when it was last asked, and when it may be asked again.
let asked = null;

export function clearWarnings() {
  asked = null;
  fill(byId("job-warnings"));
}

export async function loadWarnings(job, signal) {
  const finished = `${job.counts.succeeded} ${job.counts.failed} ${job.counts.cancelled}`;
  if (asked && asked.ended === job.ended) {
    if (asked.finished === finished || performance.now() < asked.restsUntil) return;
  }
  const warnings = await ask(`jobs/${job.id}/warnings`, { signal });
  const restsUntil = performance.now() + job.tasks * PAUSE_MS_PER_TASK;
  asked = { finished, ended: job.ended, restsUntil };
  const lines = linesOf(job, warnings).map(line => h("p", { class: "trouble" }, line));
  fill(byId("job-warnings"), lines);
}

function linesOf(job, { changed_scripts: scripts, bad_results: bad, snapshot_notes: notes }) {
  const lines = scripts
    .slice(0, SCRIPTS_SHOWN)
    .map(
      ({ name, versions }) =>
        `The tasks ran ${plural(versions, "version")} of ${name}, so their results may not compare.`,
    );
  if (scripts.length > SCRIPTS_SHOWN) {
    lines.push(`The same goes for ${plural(scripts.length - SCRIPTS_SHOWN, "more script")}.`);
  }
  if (bad) {
    const others = bad.tasks > 1 && ` and ${plural(bad.tasks - 1, "other")}`;
    const first = taskLink(job, bad.index, false);
    lines.push(["Task ", first, others, ` left no usable result. ${bad.problem}`]);
  }
  return [...lines, ...notes];
}
