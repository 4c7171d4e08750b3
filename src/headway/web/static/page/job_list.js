// The list of jobs, newest first, a page at a time.
//
// The address has the filters, and the number of the job that the page comes `before` or `after`.

import { byId, fill, h } from "./dom.js";
import { when } from "./format.js";
import {
  addressOf,
  appliedFilters,
  offerUsers,
  searchFor,
  showFilters,
  stopTyping,
} from "./job_filters.js";
import { restorePlace, startKeepingPlace, stopKeepingPlace } from "./job_list_place.js";
import { isUnnamed, outlookOf, progress, standing } from "./job_state.js";
import { ask } from "./server.js";
import { person, table } from "./widgets.js";

const COLUMNS = [
  { title: "Job", cell: jobCell, kind: "job" },
  { title: "User", cell: job => person(job.user) },
  { title: "State", cell: standing },
  { title: "Progress", cell: progress },
  { title: "Submitted", cell: job => when(job.submitted), kind: "tight submitted" },
  { title: "Why it waits", cell: outlookOf, kind: "prose" },
];

// The address that the rows in the list belong to.
let filledAddress = null;
let mustRestorePlace = false;

function enter({ query }) {
  showFilters(query);
  mustRestorePlace = true;
}

function leave() {
  stopTyping();
  stopKeepingPlace();
}

async function load(signal, { query }) {
  const filters = appliedFilters();
  const cursor = cursorOf(query);
  offerUsers();
  byId("clear-filters").hidden = !filters.size;
  byId("job-list").ariaBusy = location.hash !== filledAddress;
  const page = await ask("/page/jobs", { ...searchFor(filters), ...cursor, signal });

  const empty = whyEmpty(page, filters);
  fill(
    byId("job-list"),
    table(COLUMNS, page.jobs, empty, job => job.id),
  );
  fill(byId("job-pages"), pageLinks(page, filters));
  fill(byId("jobs-running"), page.running > 0 && runningLink(page.running));
  byId("job-list-note").hidden = !page.jobs.some(job => job.outlook?.expected_start);
  byId("job-list").ariaBusy = false;
  filledAddress = location.hash;
  if (mustRestorePlace) restorePlace();
  mustRestorePlace = false;
  startKeepingPlace();
}

function cursorOf(query) {
  for (const name of ["before", "after"]) {
    const number = Number(query.get(name));
    if (Number.isSafeInteger(number) && number > 0) return { [name]: number };
  }
  return {};
}

function jobCell(job) {
  const href = `#/jobs/${job.id}`;
  if (isUnnamed(job)) return h("a", { href, title: job.command }, `${job.id} ${job.command}`);
  return [
    h("a", { href }, `${job.id} ${job.name}`),
    h("code", { class: "quiet", title: job.command }, job.command),
  ];
}

function runningLink(count) {
  return h("a", { href: "#/jobs?state=running" }, `${count.toLocaleString()} running`);
}

function whyEmpty(page, filters) {
  if (page.has_newer || page.has_older) return "There are no more jobs this way.";
  if (filters.has("from") && filters.has("to") && filters.get("from") > filters.get("to")) {
    return "The first day is after the last. Change one of them.";
  }
  return filters.size ? "No job matches." : "There are no jobs yet.";
}

function pageLinks({ jobs, has_newer, has_older }, filters) {
  function link(label, cursor) {
    const query = new URLSearchParams([...filters, ...Object.entries(cursor)]);
    return h("a", { href: addressOf(query), "data-key": label }, label);
  }
  if (!jobs.length) return has_newer || has_older ? link("Newest", {}) : null;
  const links = [];
  if (has_newer) links.push(link("Newest", {}), link("Newer", { after: jobs[0].id }));
  if (has_older) links.push(link("Older", { before: jobs.at(-1).id }));
  return links;
}

export const jobListView = { enter, load, leave };
