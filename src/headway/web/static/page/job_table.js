// One page of the table of a job's tasks. The server sorts and filters the whole job.

import { byId, fill, h } from "./dom.js";
import { percent, plural, when } from "./format.js";
import { choose } from "./job_address.js";
import { taskLink } from "./job_task.js";
import { ask } from "./server.js";
import { badge, button, table } from "./widgets.js";

const MOST_SORT_KEYS = 4;

// The answer is a `TableAnswer` of services/job_page.py.
export function fetchTable(id, { state, filter, sort, page }, signal) {
  return ask(`/page/jobs/${id}/table`, { state, filter, sort, page, signal });
}

// Rows that no longer answer to the address are dimmed, until others take their place.
export function markOutdated(isOutdated) {
  for (const id of ["tasks", "task-pages", "plot"]) {
    byId(id).classList.toggle("outdated", isOutdated);
  }
}

export function clearTable() {
  for (const id of ["tasks", "task-pages", "task-note", "task-order"]) fill(byId(id));
}

export function drawTable(job, answer, choices) {
  fill(byId("task-note"), noteFor(job, answer, choices));
  fill(byId("task-order"), orderOf(job, answer, choices));
  markOutdated(!answer.table);
  if (!answer.table) return;
  const { headings, rows } = answer.table;
  const columns = headings
    .map((heading, place) => ({ heading, place }))
    .filter(({ heading }) => !heading.is_empty)
    .map(({ heading, place }) => ({
      title: job.tasks > 1 ? sortButton(heading, choices.sort) : heading.title,
      cell: row => cellOf(job, heading, row, place, choices),
      kind: kindOf(heading),
      sorted: directionOf(heading, choices.sort),
    }));
  const drawn = table(columns, rows, "No task matches.", row => row.index);
  fill(byId("tasks"), drawn);
  fill(byId("task-pages"), pager(answer.table));
}

function noteFor(job, { problem, progress, table: page }, { state, filter }) {
  if (problem) return h("span", { class: "bad" }, problem);
  if (!page) return `Going through ${plural(job.tasks, "task")}: ${percent(progress)}`;
  if (!state && !filter) return null;
  return `${page.matching.toLocaleString()} of ${plural(job.tasks, "task")}.`;
}

function orderOf(job, { as_of: asOf, table: page }, { state, sort }) {
  const sentences = [];
  if (asOf) sentences.push(`Chosen and ordered as of ${when(asOf * 1000)}. `);
  if (page?.columns_left_out) {
    const more = plural(page.columns_left_out, "more column");
    sentences.push(`${more} can be seen in a task, or named in the filter. `);
  }
  if (sort.length) {
    sentences.push(button("Clear the sort", () => sortBy([]), { class: "plain" }));
  } else if (!state && (job.counts.failed || job.counts.running)) {
    sentences.push("Failed and running tasks come first.");
  }
  return sentences;
}

function kindOf(heading) {
  if (heading.id === "task.outcome") return "outcome";
  return heading.is_amount ? "tight amount" : `tight of-${heading.source}`;
}

function cellOf(job, heading, row, place, choices) {
  if (heading.id === "task.index") return taskLink(job, row.index, row.index === choices.task);
  if (heading.id === "task.state") return badge(row.state);
  const cell = row.cells[place];
  if (!cell) return null;
  return cell.at ? when(cell.at * 1000) : h("span", { title: cell.whole }, cell.text);
}

function directionOf(heading, sort) {
  if (sort.includes(heading.id)) return "ascending";
  return sort.includes(`-${heading.id}`) ? "descending" : null;
}

// A click sorts by this column, and then turns it round. With Shift, it joins the present keys.
function sortButton(heading, sort) {
  const direction = directionOf(heading, sort);
  const key = direction === "ascending" ? `-${heading.id}` : heading.id;
  const place = sort.findIndex(each => each === heading.id || each === `-${heading.id}`);
  const onclick = event => {
    if (!event.shiftKey) sortBy([key]);
    else if (direction) sortBy(sort.with(place, key));
    else sortBy([...sort.slice(0, MOST_SORT_KEYS - 1), key]);
  };
  const arrow = direction === "ascending" ? "▲" : "▼";
  const mark =
    direction && h("span", { "aria-hidden": true }, ` ${arrow}`, sort.length > 1 && place + 1);
  const title = "Sort by this column. With Shift, sort by it too.";
  return h(
    "button",
    { type: "button", onclick, title, "data-key": heading.id },
    heading.title,
    mark,
  );
}

function sortBy(sort) {
  choose({ sort, page: null });
  byId("tasks").firstChild?.scrollTo({ top: 0 });
}

function pager({ page, page_rows: pageRows, matching, rows }) {
  const last = Math.ceil(matching / pageRows);
  if (last <= 1) return matching > 1 && h("span", { class: "quiet" }, plural(matching, "task"));
  // A button that is disabled would drop the keyboard's focus.
  const turn = (label, to) => {
    const isIdle = to === page || to < 1 || to > last;
    const onclick = () => {
      if (isIdle) return;
      choose({ page: to === 1 ? null : to });
      byId("tasks").firstChild.scrollTo({ top: 0 });
    };
    return button(label, onclick, { "aria-disabled": isIdle });
  };
  const before = (page - 1) * pageRows;
  const span = `${(before + 1).toLocaleString()} to ${(before + rows.length).toLocaleString()}`;
  return [
    turn("First", 1),
    turn("Previous", page - 1),
    turn("Next", page + 1),
    turn("Last", last),
    h("span", { class: "quiet" }, `${span} of ${matching.toLocaleString()}`),
  ];
}
