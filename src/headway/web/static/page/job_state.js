// A job's state and progress, in the list and on its own page.

import { h } from "./dom.js";
import { badge, meter } from "./widgets.js";

export function progress({ tasks, counts }) {
  const over = counts.cancelled + counts.skipped;
  const done = `${counts.succeeded.toLocaleString()}/${tasks.toLocaleString()}`;
  return [
    meter(
      tasks,
      ["good", counts.succeeded],
      ["bad", counts.failed],
      ["quiet", over],
      ["under-way", counts.running],
      ["wary", counts.paused],
    ),
    h("span", { class: "tight" }, done),
    counts.failed > 0 && [
      " ",
      h("span", { class: "tight bad" }, `${counts.failed.toLocaleString()} failed`),
    ],
  ];
}

export const standing = job => [
  badge(job.state),
  ["at_risk", "missed"].includes(job.promise) && [" ", badge(job.promise)],
];
