// The list of jobs.

import { byId, fill, h } from "./dom.js";
import { localised, when } from "./format.js";
import { progress, standing } from "./job_state.js";
import { refresh } from "./refresh.js";
import { ask, me } from "./server.js";
import { person, table } from "./widgets.js";

const JOB_COLUMNS = [
  ["Job", job => h("a", { href: `#/jobs/${job.id}` }, `${job.id} ${job.name}`)],
  ["User", job => person(job.user), "wide"],
  ["State", standing],
  ["Progress", progress],
  ["Submitted", job => when(job.submitted), "wide tight"],
  ["Why it waits", job => localised(job.reason_parts), "prose"],
];

async function loadJobs(signal) {
  const user = byId("mine").checked ? me.user : null;
  const { jobs, more } = await ask("/page/jobs", { state: byId("job-state").value, user, signal });
  fill(
    byId("job-list"),
    table(JOB_COLUMNS, jobs, "There are no such jobs."),
    more &&
      h(
        "p",
        { class: "quiet" },
        "There are more than are shown. Narrow the list, or use `headway jobs`.",
      ),
  );
}
byId("mine").onchange = byId("job-state").onchange = () => refresh();

export const jobListView = { load: loadJobs };
